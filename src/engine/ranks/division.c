#include "engine/ranks/division.h"

#include <math.h>

#include "base/size.h"

/* The rest of a budget is for the context, scratch and the process. */
static const double WEIGHTS_SHARE = 0.85;

/* Of the layers before one. */
typedef struct Load {
    double held, read; /* bytes of weights: all, and those that a prompt's token takes */
} Load;

/* The best way for some first stages to take some first layers. */
typedef struct Way {
    double cost; /* of its worst stage */
    uint32_t last_cut;
} Way;

static void add_up_loads(const Program *program, Load *loads) {
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        Load own = {0}, *load = &loads[MIN(op->layer + 1, program->layers)];
        if (op->kind == OP_PROJECT) own.held = own.read = (double)matrix_bytes(&op->project.matrix);
        if (op->kind == OP_EXPERTS) {
            const ExpertBank *bank = &program->banks[op->experts.bank];
            double one = (double)expert_size(bank, matrix_bytes);
            own = (Load){one * bank->count, one * value_width(program, op->in[1])};
        }
        load->held += own.held;
        if (op->layer + 1 < program->layers) load->read += own.read;
    }
    for (uint32_t i = 0; i < program->layers; i++)
        loads[i + 1] = (Load){loads[i + 1].held + loads[i].held, loads[i + 1].read + loads[i].read};
}

/* Up to 1, a stage fits, and this is its share of the work. Above, it is how far it overflows. */
static double stage_cost(Load before, Load after, Load all, uint64_t budget) {
    double fullness = (after.held - before.held) / (WEIGHTS_SHARE * (double)MAX(budget, 1));
    return fullness > 1 ? fullness : (after.read - before.read) / fmax(all.read, 1);
}

static bool cut_layers(const Program *program, const uint64_t *budgets, Division *d, Arena *arena,
                       Error *error) {
    uint32_t layers = program->layers, most = 1;
    size_t row = (size_t)layers + 1;
    bool *can_cut = ARENA_NEW(arena, bool, layers);
    Load *loads = ARENA_NEW(arena, Load, row);
    Way *ways = ARENA_NEW(arena, Way, row * d->count);
    if (!can_cut || !loads || !ways) return fail_memory(error);
    if (!program_find_cuts(program, can_cut, error)) return false;
    for (uint32_t layer = 0; layer < layers; layer++) most += can_cut[layer];
    if (most < d->count) {
        error_set(error, ERROR_UNSUPPORTED, "its layers cannot be divided among %u ranks", d->count);
        return fail_remedy(error, "Use at most %u.", most);
    }
    add_up_loads(program, loads);
    for (uint32_t stage = 0; stage < d->count; stage++) {
        for (uint32_t end = 0; end <= layers; end++) {
            Way *best = &ways[stage * row + end];
            best->cost = INFINITY;
            for (uint32_t cut = 0; cut < end; cut++) {
                if (stage ? !can_cut[cut] : cut > 0) continue;
                double cost =
                    fmax(stage ? ways[(stage - 1) * row + cut].cost : 0,
                         stage_cost(loads[cut], loads[end], loads[layers], budgets[(stage + 1) % d->count]));
                if (cost <= best->cost) *best = (Way){cost, cut};
            }
        }
    }
    for (uint32_t stage = d->count, end = layers; stage > 0; stage--) {
        uint32_t cut = ways[(stage - 1) * row + end].last_cut;
        d->rules[stage % d->count] = (ShareRule){cut, end + (end == layers)};
        end = cut;
    }
    return true;
}

bool division_make(const Model *model, const weir_model_options *o, const uint64_t *budgets, SumOp sum,
                   Division *d, Error *error) {
    uint32_t layers = model->program.layers;
    if (model->pooling || model->diffusion.kind) {
        error_set(error, ERROR_UNSUPPORTED, "%s model cannot be split",
                  model->pooling ? "an embedding" : "a diffusion");
        return fail_remedy(error, "Leave out --layer-split and --tp.");
    }
    *d = (Division){ranks_asked(o)};
    for (uint32_t rank = 0; o->tensor_parallel > 1 && rank < d->count; rank++)
        d->rules[rank] = (ShareRule){0, rank ? layers - 1 : layers + 1, rank, d->count, sum};
    Arena arena = {0};
    bool ok = o->tensor_parallel > 1 || cut_layers(&model->program, budgets, d, &arena, error);
    arena_free(&arena);
    return ok;
}

bool division_apply(const Model *whole, ShareRule rule, Model *part, Share *share, Error *error) {
    ValueId *names = mem_alloc(whole->program.value_count, sizeof *names);
    bool ok = (names || fail_memory(error)) && program_share(&whole->program, rule, share, names, error);
    if (ok) {
        Drafter *d = &part->drafter;
        ValueId *tapped[] = {&part->hidden,  &part->logits, &part->candidates, &d->logits,
                             &d->candidates, &d->hidden,    &d->source};
        *part = *whole;
        part->program = share->program;
        for (size_t i = 0; i < COUNT_OF(tapped); i++) *tapped[i] = names[*tapped[i]];
    }
    mem_free(names);
    return ok;
}
