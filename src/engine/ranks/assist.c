/* The life of a rank other than 0. */
#include "engine/engine.h"
#include "engine/ranks/messages.h"

typedef struct Assistant {
    Split split;
    Checkpoint *checkpoint;
    Drafting drafting;
    Model model;
    Plan plan;
    Pager *pager;
} Assistant;

static bool serve_model(Assistant *a, const char *name, weir_model_options o, Error *error) {
    if (!split_answer(&a->split, &o, error)) return false;
    bool ok = (a->checkpoint = api_open_checkpoint(name, o.store, o.file, error)) &&
              drafting_find(&a->drafting, &o, error) &&
              model_read(a->checkpoint, a->drafting.companion, &o, false, &a->model, error);
    if (!split_meet(&a->split, ok, a->checkpoint, &a->model, &o, error)) return false;
    ok = split_divide(&a->split, &a->model, &o, error) &&
         plan_make(&a->model, (Companions){{0}}, &o, &a->plan, error);
    if (!split_settle(&a->split, ok, &a->plan, error)) return false;
    a->pager = pager_open(&a->model, &a->plan, error);
    Relay *relay = relay_open(o.ranks, &a->split.share, &a->model, &a->plan, a->pager, error);
    if (relay) relay_serve(relay);
    return relay;
}

weir_status weir_ranks_assist(const char *name, const weir_model_options *options) {
    Error error;
    weir_model_options o;
    bool ok = api_take_options(&o, sizeof o, options, &error) &&
              ((o.ranks && o.ranks->rank && o.ranks->count <= MOST_RANKS) ||
               fail(&error, ERROR_INVALID_ARGUMENT, "only ranks 1 to %d assist", MOST_RANKS - 1));
    for (Order order; ok && (ranks_announce(o.ranks, &order, sizeof order), order.kind == ORDER_OPEN);) {
        Assistant a = {0};
        serve_model(&a, name, o, &error); /* rank 0 has heard of any failure */
        pager_close(a.pager);
        model_free(&a.model);
        split_close(&a.split);
        checkpoint_close(a.drafting.companion);
        checkpoint_close(a.checkpoint);
    }
    return api_result(ok, &error);
}

void weir_ranks_dismiss(const weir_ranks *ranks) {
    ranks_announce(ranks, &(Order){ORDER_LEAVE}, sizeof(Order));
}
