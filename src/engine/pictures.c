/* Where the steps meet a prompt's images. One is encoded only when a session has come to it, so those in a
 * cached prefix never are. */
#include "base/size.h"
#include "engine/engine.h"

/* The first picture from `index` on whose rows must go together, or NULL. */
static const Picture *next_block(const weir_session *s, uint32_t index) {
    const Picture *p = s->model->model.sees_blocks ? scene_next_picture(&s->scene, index) : NULL;
    while (p && sense_of(p->source) != SENSE_SIGHT) p = scene_next_picture(&s->scene, p->end);
    return p;
}

uint32_t pictures_rows(weir_session *s, uint32_t rows) {
    uint32_t first = s->sequence.computed;
    const Picture *block = next_block(s, first);
    if (block) rows = MIN(rows, (block->begin > first ? block->begin : block->end) - first);
    for (const Picture *p = scene_next_picture(&s->scene, first); p && p->begin < first + rows;
         p = scene_next_picture(&s->scene, p->end))
        if (!gallery_find(s->model->vision, p, s->model->steps)) return MAX(p->begin, first) - first;
    return rows;
}

void pictures_fill(weir_session *s, uint32_t first_row, uint32_t rows) {
    weir_model *m = s->model;
    Batch *b = &m->batch;
    uint32_t first = s->sequence.computed;
    size_t width = b->step.embedding_stride = model_input_width(&m->model);
    for (const Picture *p = scene_next_picture(&s->scene, first); p && p->begin < first + rows;
         p = scene_next_picture(&s->scene, p->end)) {
        const float *encoded = gallery_find(m->vision, p, m->steps);
        for (uint32_t at = MAX(first, p->begin); at < MIN(first + rows, p->end); at++) {
            const Cell *cell = &s->scene.cells[at];
            uint32_t place = b->step.embedding_count;
            b->tokens[first_row + at - first] = cell->row == NO_ROW ? cell->token : -1 - (int32_t)place;
            if (cell->row == NO_ROW) continue;
            memcpy(b->embeddings + place * width, encoded + cell->row * width, width * sizeof *encoded);
            b->step.embedding_count++;
        }
    }
}

uint32_t pictures_block_rows(const weir_session *s) {
    uint32_t first = s->sequence.computed;
    const Picture *p = next_block(s, first);
    return p && p->begin <= first ? p->end - first : 0;
}

bool pictures_check(const weir_model *m, const Scene *scene, Error *error) {
    for (const Picture *p = scene->pictures;
         m->model.sees_blocks && p < scene->pictures + scene->picture_count; p++) {
        if (sense_of(p->source) != SENSE_SIGHT || p->tokens <= m->plan.prefill_chunk || !m->device) continue;
        error_set(error, ERROR_UNSUPPORTED,
                  "%s: this model reads an image's %u tokens in one step, and a step holds %u",
                  p->source->name, p->tokens, m->plan.prefill_chunk);
        return fail_remedy(error, "Raise --prefill-chunk, or lower --image-max-tokens.");
    }
    return vision_check_scene(m->vision, scene, error);
}

static const Picture *next_picture(const weir_session *s) {
    return scene_next_picture(&s->scene, s->sequence.computed);
}

bool pictures_encode(weir_session *s, Error *error) {
    return gallery_encode(s->model->vision, next_picture(s), s->model->steps, error);
}

/* Asking after every session's rows also keeps the images that they are reading from being evicted. */
weir_session *pictures_next_waiting(weir_model *m) {
    weir_session *next = NULL;
    for (uint32_t i = 0; i < m->session_count; i++) {
        weir_session *s = m->sessions[i];
        if (!s->sequence.attached || !session_wants_rows(s) || pictures_rows(s, 1)) continue;
        if (!next || gallery_has_begun(m->vision, next_picture(s))) next = s;
    }
    return next;
}
