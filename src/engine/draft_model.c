#include "engine/draft_model.h"

#include "base/size.h"
#include "decode/draft/head.h"
#include "engine/engine.h"

enum { THRIFTY_CONTEXT = 8192 }; /* within a set budget, unless a context is asked for */

/* Either may have tokens that the other lacks, as long as no id means two things. */
static bool check_vocabulary(const weir_model *drafter, const weir_model *target, Error *error) {
    const Tokenizer *own = drafter->voice.tokenizer, *wanted = target->voice.tokenizer;
    if (drafter->model.diffusion.kind) return fail(error, ERROR_BAD_MODEL, "it is a diffusion model");
    if (drafter->model.pooling) return fail(error, ERROR_BAD_MODEL, "it is an embedding model");
    if (!own || !wanted)
        return drafter->model.vocabulary == target->model.vocabulary ||
               fail(error, ERROR_BAD_MODEL, "its vocabulary has %u tokens, and the model's %u",
                    drafter->model.vocabulary, target->model.vocabulary);
    for (int32_t id = 0; id < (int32_t)tokenizer_size(wanted); id++) {
        Str ours = tokenizer_piece(own, id), theirs = tokenizer_piece(wanted, id);
        if (ours.size && theirs.size && !str_equal(ours, theirs))
            return fail(error, ERROR_BAD_MODEL, "its token %d is \"%.*s\", and the model's is \"%.*s\"", id,
                        STR_ARG(ours), STR_ARG(theirs));
    }
    return true;
}

weir_model_options draft_model_options(const weir_model_options *o) {
    return (weir_model_options){sizeof *o,
                                o->store,
                                .log = o->log,
                                .user = o->user,
                                .device = o->device,
                                .numerics = o->numerics,
                                .threads = o->threads,
                                .max_context =
                                    o->max_context || !(o->ram || o->vram) ? o->max_context : THRIFTY_CONTEXT,
                                .max_sessions = MIN(MAX(o->max_sessions, 1), DRAFT_SEATS),
                                .prefill_chunk = o->prefill_chunk,
                                .no_cuda_graph = o->no_cuda_graph,
                                .host_context = WEIR_NONE,
                                .spec = WEIR_SPEC_NONE,
                                .gpus = o->gpus};
}

bool draft_model_is_whole(const Checkpoint *checkpoint, const weir_model_options *o) {
    DrafterKind kind = drafter_kind(checkpoint);
    return !kind || (kind == DRAFTER_MTP && o->spec != WEIR_SPEC_MTP && !drafter_stands_alone(checkpoint));
}

bool draft_model_prepare(DraftModel *d, const weir_model *target, const weir_model_options *o, Error *error) {
    weir_model_options own = draft_model_options(o);
    d->seat_count = own.max_sessions;
    if (!(d->model = model_prepare(o->draft_model, &own, error)))
        return fail_context(error, "the draft model");
    if (check_vocabulary(d->model, target, error)) return true;
    error_add_context(error, "%s cannot draft for this model", o->draft_model);
    return fail_remedy(error, "Choose a small model of the same family.");
}

bool draft_model_load(DraftModel *d, Error *error) {
    bool ok = !d->model || model_load(d->model, error);
    for (uint32_t i = 0; ok && d->model && i < d->seat_count; i++)
        ok = sequence_open(&d->seats[i], &d->model->cache, d->model->info.max_context, i, error);
    return ok || fail_context(error, "the draft model");
}

void draft_model_close(DraftModel *d) {
    for (size_t i = 0; i < DRAFT_SEATS; i++) sequence_close(&d->seats[i]);
    weir_model_close(d->model);
}

static bool is_on_the_way(const Sequence *seat, const DraftRequest *r) {
    return seat->attached && seat->computed < r->count &&
           shared_tokens(seat->tokens, r->tokens, seat->computed) == seat->computed;
}

/* Gives the seat that is furthest along these tokens, or else the one that was not used last. */
static Sequence *choose_seat(DraftModel *d, const DraftRequest *r) {
    Sequence *best = NULL;
    for (Sequence *seat = d->seats; seat < d->seats + d->seat_count; seat++)
        if (is_on_the_way(seat, r) && (!best || seat->computed > best->computed)) best = seat;
    d->latest = best ? (uint32_t)(best - d->seats) : d->latest + 1 < d->seat_count ? d->latest + 1 : 0;
    if (best) return best;
    sequence_snapshot(&d->seats[d->latest], SNAPSHOT_PASSING);
    sequence_detach(&d->seats[d->latest]);
    return &d->seats[d->latest];
}

/* False for a token that the drafter lacks, such as an image's. */
static bool copy_tokens(const DraftModel *d, Sequence *seat, const DraftRequest *r) {
    for (seat->count = seat->computed; seat->count < r->count; seat->count++) {
        if ((uint32_t)r->tokens[seat->count] >= d->model->model.vocabulary) return false;
        seat->tokens[seat->count] = r->tokens[seat->count];
    }
    return true;
}

/* Computes the seat's tokens from `index` on, without counting them as computed, and ranks what follows. */
static bool run(weir_model *m, Sequence *seat, uint32_t index, uint32_t rows, Pick *candidates,
                Error *error) {
    uint32_t last = rows - 1;
    for (uint32_t row = 0; row < rows; row++) {
        int32_t at = (int32_t)(index + row);
        m->batch.positions[row] = (Position){{at, at, at}};
    }
    Step step = {.rows = rows,
                 .decode_rows = rows <= DECODE_TILE || m->plan.decode_always ? rows : 0,
                 .tokens = seat->tokens + index,
                 .positions = m->batch.positions,
                 .sequences =
                     &(StepSequence){0, rows, index, seat->slot, seat->pages, .words = seat->tokens + index},
                 .sequence_count = 1,
                 .selected = &last,
                 .selected_count = 1};
    return sequence_reserve(seat, index + rows - seat->computed, error) &&
           pager_step(m->pager, &step, error) &&
           m->device->api->read(m->device, m->model.candidates, 0, 1, candidates, error);
}

static bool catch_up(weir_model *m, Sequence *seat, uint32_t history, Draft *draft, Pick *candidates,
                     Error *error) {
    while (seat->computed < seat->count && draft->read < m->plan.prefill_chunk) {
        uint32_t end =
            m->cache.recurrent && history > seat->computed ? MIN(history, seat->count) : seat->count;
        uint32_t rows = MIN(end - seat->computed, m->plan.prefill_chunk);
        if (!run(m, seat, seat->computed, rows, candidates, error)) return false;
        sequence_advance(seat, rows);
        draft->read += rows;
        if (seat->computed != history) continue;
        sequence_pass_tips(seat);
        sequence_snapshot(seat, SNAPSHOT_TIP);
    }
    return true;
}

/* The drafted tokens leave no trace in the seat: those that prove right are read with the next round's. */
static bool guess(weir_model *m, Sequence *seat, const DraftRequest *r, Draft *draft, Pick *candidates,
                  Error *error) {
    uint32_t most = MIN(r->most, seat->capacity - seat->count), tried = 0;
    while ((uint32_t)candidates->id < r->vocabulary) {
        uint32_t index = seat->count + draft->length++;
        seat->tokens[index] = candidates->id;
        if (draft->length == most ||
            (r->cautious &&
             candidates_are_doubtful(candidates, value_width(&m->model.program, m->model.candidates))))
            break;
        if (!tried && !sequence_mark(seat)) break;
        tried++;
        if (!run(m, seat, index, 1, candidates, error)) return false;
    }
    return !tried || sequence_rewind(seat, error);
}

Draft draft_model_propose(DraftModel *d, const DraftRequest *r, int32_t *out) {
    weir_model *m = d->model;
    Draft draft = {0};
    Error error;
    Pick candidates[MAX_PICKS] = {0};
    if (r->count >= m->info.max_context) return draft;
    Sequence *seat = choose_seat(d, r);
    if (!copy_tokens(d, seat, r)) return draft;
    if ((seat->attached || sequence_attach(seat, r->count - 1, &error)) &&
        catch_up(m, seat, r->history, &draft, candidates, &error) &&
        (seat->computed < seat->count || guess(m, seat, r, &draft, candidates, &error))) {
        memcpy(out, seat->tokens + seat->count, draft.length * sizeof *out);
        return draft;
    }
    log_line(&m->log, LOG_DEBUG, "the draft model starts afresh: %s", error.message);
    sequence_detach(seat);
    return (Draft){0, draft.read};
}
