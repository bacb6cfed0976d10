/* Attention among the rows of each sequence. Keys and values go into pages that last for this stage only, so
 * the kernel is the cache's. The rows of one page are also the queries of one job. */
#include <string.h>

#include "device/cpu/cpu.h"

/* Up to PAGE_TOKENS rows of one sequence, whose pages are [first_page, end_page). */
typedef struct PageRows {
    uint32_t first, count, first_page, end_page;
} PageRows;

typedef struct Bidirectional {
    Cpu *cpu;
    const Op *op;
    State shape;
    uint32_t page_count;
    PageRows *rows;  /* [page] */
    uint16_t *pages; /* [KV head][page] */
} Bidirectional;

typedef struct Workspace {
    float *queries, *scores, *sums;
    Softmax *softmax;
} Workspace;

static Bidirectional carve_pages(const Cpu *cpu, const Op *op, Region *region) {
    uint32_t kv_heads = op->bidirectional.kv_heads;
    Bidirectional a = {(Cpu *)cpu,
                       op,
                       {STATE_PAGED, kv_heads, value_width(&cpu->program, op->in[1]) / kv_heads,
                        value_width(&cpu->program, op->in[2]) / kv_heads}};
    size_t most = cpu->config.max_rows / PAGE_TOKENS + (size_t)cpu->config.max_sequences;
    a.rows = carve(region, most, sizeof *a.rows);
    a.pages = carve(region, most * kv_heads * page_halves(&a.shape), sizeof *a.pages);
    return a;
}

static Workspace carve_workspace(const State *shape, Region *region) {
    Workspace work;
    work.queries = carve(region, PAGE_TOKENS * row_stride(shape->key_width), sizeof(float));
    work.scores = carve(region, (size_t)PAGE_TOKENS * PAGE_TOKENS, sizeof(float));
    work.sums = carve(region, PAGE_TOKENS * row_stride(shape->value_width), sizeof(float));
    work.softmax = carve(region, PAGE_TOKENS, sizeof(Softmax));
    return work;
}

void bidirectional_room(const Cpu *cpu, const Op *op, Room *room) {
    Region shared = {0}, own = {0};
    Bidirectional a = carve_pages(cpu, op, &shared);
    carve_workspace(&a.shape, &own);
    room_fit(room, shared, own);
}

static uint16_t *page_at(const Bidirectional *a, size_t kv_head, size_t page) {
    return a->pages + (kv_head * a->page_count + page) * page_halves(&a->shape);
}

/* Items are [page][KV head]. */
static void store_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const Bidirectional *a = context;
    for (size_t item = begin; item < end; item++) {
        size_t page = item / a->shape.kv_heads, head = item % a->shape.kv_heads;
        for (size_t i = 0, row = a->rows[page].first; i < a->rows[page].count; i++, row++)
            store_entry(a->cpu, &a->shape, page_at(a, head, page), i,
                        value_row(a->cpu, a->op->in[1], row) + head * a->shape.key_width,
                        value_row(a->cpu, a->op->in[2], row) + head * a->shape.value_width);
    }
}

static void attend(const Bidirectional *a, PageRows rows, size_t head, Workspace work) {
    const BidirectionalOp *op = &a->op->bidirectional;
    size_t key_width = a->shape.key_width, width = a->shape.value_width,
           kv_head = head / (op->heads / op->kv_heads);
    const Kernels *kernels = use_slot(a->cpu, SLOT_ATTENTION);
    for (size_t i = 0; i < rows.count; i++) {
        kernels->scale(value_row(a->cpu, a->op->in[0], rows.first + i) + head * key_width, key_width,
                       &(ScaleOp){op->scale}, work.queries + i * row_stride(key_width));
        work.softmax[i] = SOFTMAX_START;
    }
    memset(work.sums, 0, rows.count * row_stride(width) * sizeof(float));
    /* As the heads of one token, the queries all see the same entries. */
    PageAttention page = {.key_width = a->shape.key_width,
                          .value_width = a->shape.value_width,
                          .tokens = 1,
                          .group = rows.count,
                          .queries = work.queries,
                          .scores = work.scores,
                          .softmax = work.softmax,
                          .sums = work.sums};
    for (uint32_t i = rows.first_page; i < rows.end_page; i++) {
        page.page = page_at(a, kv_head, i);
        page.next_page = page_at(a, kv_head, MIN(i + 1, a->page_count - 1));
        page.visible = a->rows[i].count;
        kernels->attention(&page);
    }
    for (size_t i = 0; i < rows.count; i++)
        kernels->scale(work.sums + i * row_stride(width), width, &(ScaleOp){1 / work.softmax[i].total},
                       value_row(a->cpu, a->op->out, rows.first + i) + head * width);
}

/* Items are [head][page], so that a run of them keeps one head's pages in the cache. */
static void attend_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    const Bidirectional *a = context;
    Region scratch = worker_scratch(a->cpu, worker);
    Workspace work = carve_workspace(&a->shape, &scratch);
    for (uint32_t item = begin; item < end; item++)
        attend(a, a->rows[item % a->page_count], item / a->page_count, work);
}

void run_bidirectional(StageRun *run) {
    Cpu *cpu = run->cpu;
    Region shared = shared_scratch(cpu);
    Bidirectional a = carve_pages(cpu, run->stage->instructions->op, &shared);
    for (uint32_t i = 0; i < cpu->step->sequence_count; i++) {
        const StepSequence *s = &cpu->step->sequences[i];
        uint32_t first = a.page_count, end = first + (uint32_t)ceil_div(s->rows, PAGE_TOKENS);
        for (uint32_t row = 0; row < s->rows; row += PAGE_TOKENS)
            a.rows[a.page_count++] =
                (PageRows){s->first_row + row, MIN(s->rows - row, PAGE_TOKENS), first, end};
    }
    for (PageRows *rows = a.rows; a.op->bidirectional.whole_step && rows < a.rows + a.page_count; rows++)
        rows->first_page = 0, rows->end_page = a.page_count;
    team_run(cpu->team, a.page_count * a.shape.kv_heads, 1, store_job, &a);
    team_run(cpu->team, a.page_count * a.op->bidirectional.heads, 1, attend_job, &a);
}
