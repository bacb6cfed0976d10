#include "engine/placement/choice.h"

#include "engine/placement/survey.h"
#include "engine/placement/words.h"
#include "engine/store.h"

enum { MOST_LOOKS = 6 /* each reads some megabytes of header */ };

/* How well an offer would do here, from worst to best. */
typedef enum Fit { FIT_UNREADABLE, FIT_TOO_LARGE, FIT_STREAMS, FIT_WELL } Fit;

typedef struct Look {
    Fit fit;
    uint64_t most_bytes; /* no offer of this size or more can do better */
} Look;

/* Leaves `sight->checkpoint` NULL if the store lacks it. */
static bool open_stored(HubConfig config, const char *name, const char *file, Sight *sight, Error *error) {
    Buffer path = {0};
    config.offline = true;
    sight->stored = hub_resolve(&config, name, file, false, &path, error);
    if (sight->stored) sight->checkpoint = checkpoint_open(path.data, error);
    buffer_free(&path);
    return sight->stored ? sight->checkpoint != NULL : error->code == ERROR_NOT_FOUND;
}

bool sight_open(const char *name, const weir_model_options *o, Sight *sight, Error *error) {
    HubConfig config;
    *sight = (Sight){.stored = true};
    if (!store_means_hub(name, o->store))
        return (sight->checkpoint = api_open_checkpoint(name, o->store, o->file, error));
    return store_config(o->store, &config, error) && open_stored(config, name, o->file, sight, error) &&
           (sight->stored || (sight->view = hub_view_open(&config, name, o->file, error)));
}

void sight_close(Sight *sight) {
    checkpoint_close(sight->checkpoint);
    hub_view_close(sight->view);
}

static bool take_offer(Sight *sight, const HubOffer *offer, Error *error) {
    checkpoint_close(sight->checkpoint);
    sight->offer = offer;
    sight->checkpoint = checkpoint_open_from(&sight->view->source, offer->path,
                                             offer->is_folder ? CHECKPOINT_HF : CHECKPOINT_GGUF, error);
    return sight->checkpoint;
}

bool sight_take_first(Sight *sight, Error *error) {
    if (!sight->view->granted) return *error = sight->view->none, false;
    return take_offer(sight, sight->view->offers, error);
}

/* Paged experts are as Weir is meant to run. Only reading every layer for every token is worth a worse quant.
 * Below FIT_STREAMS, `error` says why. */
static Look look_at(const Sight *sight, const weir_model_options *o, Error *error) {
    Model model = {0};
    Survey *survey = mem_alloc(1, sizeof *survey);
    Look look = {FIT_UNREADABLE, UINT64_MAX};
    if ((survey || fail_memory(error)) && model_read(sight->checkpoint, NULL, o, true, &model, error) &&
        survey_make(&model, (Companions){{0}}, o, survey, error)) {
        uint64_t memory = survey->budgets[TIER_RAM] + survey->budgets[TIER_VRAM], bytes = sight->offer->bytes;
        look.most_bytes = model.program.bank_count == 0 && memory < bytes ? memory : bytes;
        look.fit = survey->chosen ? (survey->chosen->route == ROUTE_CPU_STREAMED ? FIT_STREAMS : FIT_WELL)
                                  : FIT_TOO_LARGE;
        if (!survey->chosen) survey_fail(survey, error);
    }
    model_free(&model);
    mem_free(survey);
    return look;
}

/* Leaves the best offer open, even one that cannot run. `error` then says why it cannot. */
static Fit take_best(Sight *sight, const weir_model_options *o, Error *error) {
    const HubView *view = sight->view;
    const HubOffer *best = view->offers;
    Look top = {FIT_UNREADABLE, UINT64_MAX};
    for (size_t i = 0, looks = 0; i < view->granted && looks < MOST_LOOKS && top.fit != FIT_WELL; i++) {
        const HubOffer *offer = &view->offers[i];
        if (looks && (view->named || (offer->is_folder && top.fit != FIT_UNREADABLE) ||
                      offer->bytes >= top.most_bytes))
            continue;
        Error why;
        Look look = take_offer(sight, offer, &why) ? look_at(sight, o, &why) : (Look){FIT_UNREADABLE};
        if (!looks++ || look.fit > top.fit) best = offer, top.fit = look.fit, *error = why;
        if (look.fit != FIT_UNREADABLE)
            top.most_bytes = look.most_bytes;
        else if (why.code != ERROR_UNSUPPORTED && why.code != ERROR_BAD_MODEL)
            break;
    }
    if (top.fit == FIT_UNREADABLE) return top.fit;
    return best == sight->offer || take_offer(sight, best, error) ? top.fit : FIT_UNREADABLE;
}

bool sight_choose(Sight *sight, const weir_model_options *o, Error *error) {
    return sight->view->granted ? take_best(sight, o, error) != FIT_UNREADABLE
                                : sight_take_first(sight, error);
}

static Checkpoint *download_best(Sight *sight, const char *name, const weir_model_options *o, Error *error) {
    const HubView *view = sight->view;
    if (view->named || !view->granted || !view->fresh)
        return api_open_checkpoint(name, o->store, o->file, error);
    if (take_best(sight, o, error) < FIT_STREAMS) return NULL;
    const HubOffer *offer = sight->offer;
    if (offer != view->offers)
        log_line(&(Log){o->log, o->user}, LOG_INFO, "taking %s (%s), as %s would not run well here",
                 offer->file, size_words(offer->bytes).text, view->offers->file);
    return api_open_checkpoint(name, o->store, offer->file, error);
}

Checkpoint *choose_checkpoint(const char *name, const weir_model_options *o, Error *error) {
    HubConfig config;
    if (o->tokenizer_only || !store_means_hub(name, o->store) || !store_config(o->store, &config, error) ||
        config.offline)
        return api_open_checkpoint(name, o->store, o->file, error);
    Sight sight;
    Checkpoint *checkpoint = NULL;
    if (sight_open(name, o, &sight, error))
        checkpoint = sight.stored ? sight.checkpoint : download_best(&sight, name, o, error);
    if (sight.stored) sight.checkpoint = NULL;
    sight_close(&sight);
    return checkpoint;
}
