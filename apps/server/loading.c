/* Opens and closes models within the one budget. */
#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "base/system.h"
#include "server/pool.h"
#include "server/preview.h"

/* An agent's next turn usually comes sooner, and would wait for the disk. */
#define SAVE_AFTER_SECONDS 2.0
#define MOST_HOST_CONTEXT ((uint64_t)8 << 30)

static weir_model_options options_for(const Pool *pool, const Entry *entry) {
    weir_model_options how = pool->config->loading;
    how.file = entry->file;
    how.prefix_cache_file = entry->cache_file;
    how.expert_state = entry->expert_file;
    return how;
}

/* At least one byte, since zero would mean whatever is free. */
static uint64_t left_of(uint64_t budget, uint64_t taken) {
    return budget > taken ? budget - taken : 1;
}

/* Cuts the budgets to what the loaded models leave. They take their RAM only as they use it, so what is free
 * now would overstate that. */
static weir_model_options options_beside_others(const Pool *pool, const Entry *entry) {
    weir_model_options how = options_for(pool, entry);
    uint64_t ram = 0, vram = 0;
    for (const Entry *other = pool->entries; other; other = other->next) {
        if (!other->model) continue;
        ram += other->card.ram_bytes;
        vram += other->card.vram_bytes;
    }
    if (ram && !how.ram) {
        uint64_t headroom = how.ram_headroom == WEIR_NONE ? 0
                            : how.ram_headroom            ? how.ram_headroom
                                                          : pool->free_ram / 8;
        how.ram = left_of(MIN(left_of(pool->free_ram, ram), system_free_memory()), headroom);
    } else if (how.ram) {
        how.ram = left_of(how.ram, ram);
    }
    if (how.vram) how.vram = left_of(how.vram, vram);
    return how;
}

/* Idle models go before busy ones, and of either the one that was used longest ago. */
static Entry *choose_victim(const Pool *pool) {
    Entry *victim = NULL;
    bool victim_busy = true;
    for (Entry *entry = pool->entries; entry; entry = entry->next) {
        if (!entry->model) continue;
        bool busy = pool_is_in_use(pool, entry);
        if (victim && (busy != victim_busy ? busy : entry->used_at >= victim->used_at)) continue;
        victim = entry;
        victim_busy = busy;
    }
    return victim;
}

static void unload(Pool *pool, Entry *entry) {
    weir_model *model = entry->model;
    entry->model = NULL;
    entry->card.loaded = entry->unsaved = false;
    pthread_mutex_unlock(&pool->lock);
    weir_model_close(model);
    log_line(&pool->config->log, LOG_INFO, "unloaded %s", entry->card.name);
    pthread_mutex_lock(&pool->lock);
}

/* Requests that came before finish first. Later ones wait, or a busy model would never give way. */
static bool evict(Pool *pool, Entry *victim, const Ticket *ticket, Failure *failure) {
    victim->closed_from = pool->issued;
    bool ok;
    while ((ok = pool_may_go_on(pool, ticket, failure)) && pool_is_in_use(pool, victim))
        pthread_cond_wait(&pool->changed, &pool->lock);
    if (ok) unload(pool, victim);
    victim->closed_from = UINT64_MAX;
    return ok;
}

/* What pool_load knows of the others when it lets go of the lock. */
typedef struct Company {
    bool possible, loaded;
    uint32_t context; /* that the model had, or would have, by itself */
} Company;

/* A plan that pages or shortens the context for want of the others' memory counts as not fitting. And the
 * library would give the prefix cache all that `ram` leaves, and so none to a later model. */
static weir_status open_in_company(const char *source, weir_model_options how, Company company,
                                   weir_model **model) {
    bool shares_ram = company.possible && how.ram && !how.host_context;
    if (shares_ram) how.host_context = WEIR_NONE;
    if (shares_ram || company.loaded) {
        Fit fit;
        weir_status status = preview_fit(source, &how, &fit);
        if (status != WEIR_OK) return status;
        if (company.loaded && (fit.cramped || fit.context < company.context)) return WEIR_BUDGET_TOO_SMALL;
        uint64_t cache = MIN(fit.spare_ram / 4, MOST_HOST_CONTEXT);
        if (shares_ram && cache) how.host_context = cache;
    }
    return weir_model_open(source, &how, model);
}

static void note_model(Entry *entry, weir_model *model) {
    const weir_model_info *info = weir_model_get_info(model);
    Card *card = &entry->card;
    snprintf(card->architecture, sizeof card->architecture, "%s", info->architecture);
    snprintf(card->format, sizeof card->format, "%s", info->format);
    card->parameters = info->parameters;
    card->context = info->max_context;
    card->has_tools = info->has_tools;
    card->has_vision = info->has_vision;
    card->has_video = info->has_video;
    card->has_audio = info->has_audio;
    card->has_reasoning = info->has_reasoning;
    card->embeds = info->embedding_width > 0;
    card->ram_bytes = info->ram_bytes;
    card->vram_bytes = info->vram_bytes;
    if (!card->file_bytes) card->file_bytes = info->weight_bytes;
    card->loaded = entry->examined = true;
    entry->model = model;
    entry->used_at = system_seconds();
    entry->keep_seconds = INFINITY;
}

bool pool_load(Pool *pool, Ticket *ticket, Failure *failure) {
    Entry *entry = ticket->entry;
    for (;;) {
        weir_model_options how = options_beside_others(pool, entry);
        const char *source = entry->source;
        Company company = {pool->entries->next, choose_victim(pool), entry->card.context};
        weir_model *model = NULL;
        pthread_mutex_unlock(&pool->lock);
        weir_status status = open_in_company(source, how, company, &model);
        pthread_mutex_lock(&pool->lock);
        if (model) {
            note_model(entry, model);
            return true;
        }
        if (!company.loaded || (status != WEIR_BUDGET_TOO_SMALL && status != WEIR_OUT_OF_MEMORY))
            return failure_from_library(failure, NULL);
        if (!evict(pool, choose_victim(pool), ticket, failure)) return false;
    }
}

static void save_cache(Pool *pool, Entry *entry) {
    entry->unsaved = false;
    pthread_mutex_unlock(&pool->lock);
    if (weir_model_save_cache(entry->model) != WEIR_OK)
        log_line(&pool->config->log, LOG_WARNING, "%s", weir_last_error()->message);
    pthread_mutex_lock(&pool->lock);
}

void pool_tend(Pool *pool) {
    pthread_mutex_lock(&pool->lock);
    for (Entry *entry = pool->entries; entry && !pool->changing; entry = entry->next) {
        if (!entry->model || pool_is_in_use(pool, entry)) continue;
        double idle = system_seconds() - entry->used_at;
        bool expired = idle >= entry->keep_seconds;
        if (!expired && !(entry->unsaved && entry->cache_file && idle >= SAVE_AFTER_SECONDS)) continue;
        pool->changing = true;
        expired ? unload(pool, entry) : save_cache(pool, entry);
        pool->changing = false;
        pthread_cond_broadcast(&pool->changed);
    }
    pthread_mutex_unlock(&pool->lock);
}

bool pool_withdraw(Pool *pool, Entry *entry, Failure *failure) {
    pthread_mutex_lock(&pool->lock);
    while (pool->changing) pthread_cond_wait(&pool->changed, &pool->lock);
    pool->changing = true;
    bool wanted = false;
    for (const Ticket *t = pool->tickets; t; t = t->next) wanted |= t->entry == entry && !t->retired;
    bool ok = wanted ? failure_set(failure, STATUS_UNAVAILABLE, "busy", "%s is busy with a request",
                                   entry->card.name)
                     : !entry->model || evict(pool, entry, &(Ticket){0}, failure);
    pthread_mutex_unlock(&pool->lock);
    if (!ok) pool_end_withdrawal(pool, entry, false);
    return ok;
}

void pool_end_withdrawal(Pool *pool, Entry *entry, bool gone) {
    pthread_mutex_lock(&pool->lock);
    if (gone) entry->listed = entry->examined = false;
    pool->changing = false;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

bool pool_examine(Pool *pool, Entry *entry, Failure *failure) {
    pthread_mutex_lock(&pool->lock);
    weir_model_options how = options_for(pool, entry);
    const char *source = entry->source;
    Card card = entry->card;
    bool examined = entry->examined, alone = !choose_victim(pool);
    pthread_mutex_unlock(&pool->lock);
    if (examined) return true;

    Fit fit;
    if (preview_card(source, &how, &card) != WEIR_OK) return failure_from_library(failure, NULL);
    weir_status status = preview_fit(source, &how, &fit);
    /* It may well fit once the others have gone. */
    if (status != WEIR_OK && (alone || status != WEIR_BUDGET_TOO_SMALL))
        return failure_from_library(failure, NULL);
    card.context = fit.context;
    pthread_mutex_lock(&pool->lock);
    if (!entry->examined) entry->card = card;
    entry->examined = true;
    pthread_mutex_unlock(&pool->lock);
    return true;
}
