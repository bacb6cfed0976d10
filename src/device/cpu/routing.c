/* OP_ROUTE, for one row. */
#include <math.h>

#include "device/cpu/cpu.h"
#include "program/sources.h"

static void keep_best_groups(const Kernels *kernels, const RouteOp *op, float *ranks, uint32_t width) {
    uint32_t size = width / op->groups;
    float merits[MAX_PICKS];
    Pick best[MAX_PICKS];
    bool kept[MAX_PICKS] = {false};
    for (size_t group = 0; group < op->groups; group++) {
        kernels->top(ranks + group * size, size, 2, best);
        merits[group] = best[0].weight + best[1].weight;
    }
    kernels->top(merits, op->groups, op->kept_groups, best);
    for (uint32_t i = 0; i < op->kept_groups; i++) kept[best[i].id] = true;
    for (size_t group = 0; group < op->groups; group++)
        for (size_t i = 0; !kept[group] && i < size; i++) ranks[group * size + i] = -INFINITY;
}

/* With a bias or groups, every expert's share is needed before any can be picked. */
static void pick_by_rank(Cpu *cpu, const RouteOp *op, const float *scores, uint32_t width, uint32_t count,
                         const int32_t *named, Pick *picks) {
    const Kernels *kernels = use_slot(cpu, SLOT_TOP);
    float shares[MAX_RANKED], ranks[MAX_RANKED];
    if (op->root_softplus) {
        for (uint32_t i = 0; i < width; i++)
            shares[i] = sqrtf(fmaxf(scores[i], 0) + log1pf(expf(-fabsf(scores[i]))));
    } else if (op->sigmoid) {
        kernels->activate(scores, ACTIVATION_SIGMOID, width, shares);
    } else {
        kernels->top(scores, width, 1, picks);
        float total = kernels->route(scores, width, picks->weight);
        for (uint32_t i = 0; i < width; i++) shares[i] = expf(scores[i] - picks->weight) / total;
    }
    kernels->scale(shares, width, &(ScaleOp){1, .bias = op->bias}, ranks);
    if (op->groups) keep_best_groups(kernels, op, ranks, width);
    kernels->top(ranks, width, count, picks);
    for (uint32_t i = 0; named && i < count; i++) picks[i].id = named[i];
    for (uint32_t i = 0; i < count; i++) picks[i].weight = shares[picks[i].id];
}

/* Leaves the weights as shares, or in proportion to them if they are to be rescaled. */
static void pick_by_score(Cpu *cpu, const RouteOp *op, const float *scores, uint32_t width, uint32_t count,
                          Pick *picks) {
    use_slot(cpu, SLOT_TOP)->top(scores, width, count, picks);
    float largest = picks[0].weight;
    float total = op->sigmoid || op->rescale ? 1 : use_slot(cpu, SLOT_ROUTE)->route(scores, width, largest);
    for (Pick *pick = picks; pick < picks + count; pick++)
        pick->weight = op->sigmoid ? 1 / (1 + expf(-pick->weight)) : expf(pick->weight - largest) / total;
}

void choose_experts(Cpu *cpu, const Op *route, uint32_t row, const float *scores, Pick *picks) {
    const RouteOp own = route_of_row(route, cpu->step, row), *op = &own;
    uint32_t width = value_width(&cpu->program, route->in[0]), count = value_width(&cpu->program, route->out);
    const int32_t *named = named_picks(&cpu->program, route, cpu->step, row);
    if (op->bias || op->groups || op->root_softplus || named)
        pick_by_rank(cpu, op, scores, width, count, named, picks);
    else
        pick_by_score(cpu, op, scores, width, count, picks);
    float total = op->rescale ? FLT_MIN : 1;
    for (uint32_t i = 0; op->rescale && i < count; i++) total += picks[i].weight;
    for (Pick *pick = picks; pick < picks + count; pick++)
        pick->weight = pick->weight / total * (op->scales ? op->scales[pick->id] : 1);
}
