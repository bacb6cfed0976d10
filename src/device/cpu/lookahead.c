/* Guesses each layer's experts a layer early, by giving its router the input of the router before it. The
 * residual stream changes little from one layer to the next. Nothing here changes a result. */
#include "device/cpu/products.h"

static bool take_the_same_input(const Matrix *a, const Matrix *b) {
    return a->inputs == b->inputs && format_is_quantised(a->format) == format_is_quantised(b->format);
}

bool prepare_lookahead(Cpu *cpu) {
    const Program *program = &cpu->program;
    Lookahead *ahead = &cpu->lookahead;
    if (!(ahead->next_experts = ARENA_NEW(&cpu->arena, const Op *, program->op_count))) return false;
    const Op *before = NULL;
    uint32_t widest = 0;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind != OP_EXPERTS) continue;
        const Op *router = experts_router(program, op);
        if (before && router && !op_drafts(program, op) &&
            !layer_is_streamed(program, &cpu->config, op->layer) &&
            take_the_same_input(&before->project.matrix, &router->project.matrix))
            ahead->next_experts[before - program->ops] = op;
        before = router;
        widest = MAX(widest, program->banks[op->experts.bank].count);
    }
    ahead->scores = ARENA_NEW(&cpu->arena, float, DECODE_TILE *row_stride(widest));
    ahead->picks = ARENA_NEW(&cpu->arena, Pick, (size_t)DECODE_TILE * MAX_PICKS);
    return ahead->scores && ahead->picks;
}

typedef struct Guess {
    Cpu *cpu;
    const Weights *router;
    Block x, scores;
} Guess;

static void score_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const Guess *guess = context;
    project_strips(guess->cpu, guess->router, guess->x, (Strips){begin, end}, guess->scores);
}

static void guess_picks(const StageRun *run, ValueId x, const Op *experts) {
    Cpu *cpu = run->cpu;
    Lookahead *ahead = &cpu->lookahead;
    const Weights *router = &prepared_of(cpu, experts_router(&cpu->program, experts))->weights;
    uint32_t picks = value_width(&cpu->program, experts->in[1]);
    const Op *route = value_producer(&cpu->program, experts->in[1]);
    Guess guess = {cpu,
                   router,
                   value_block(cpu, x, 0, run->rows),
                   {run->rows, ahead->scores, row_stride(router->outputs)}};
    team_run(cpu->team, matrix_strips(cpu, router->outputs), strip_grain(cpu, router->inputs, run->rows),
             score_job, &guess);
    for (size_t row = 0; row < run->rows; row++)
        choose_experts(cpu, route, step_row(cpu, x, (uint32_t)row), ahead->scores + row * guess.scores.stride,
                       ahead->picks + row * picks);
    ahead->bank = experts->experts.bank;
}

void run_lookahead(const StageRun *run) {
    const Cpu *cpu = run->cpu;
    if (!cpu->lookahead.on || run->rows > DECODE_TILE) return;
    for (uint32_t i = 0; i < run->stage->count; i++) {
        const Op *op = run->stage->instructions[i].op;
        const Op *experts = cpu->lookahead.next_experts[op - cpu->program.ops];
        if (experts) guess_picks(run, op->in[0], experts);
    }
}
