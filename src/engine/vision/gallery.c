#include "base/system.h"
#include "engine/vision/vision.h"

const float *gallery_find(Vision *v, const Picture *picture, uint64_t step) {
    for (Encoded **link = &v->gallery, *e; (e = *link); link = &e->next) {
        if (!digest_equal(&e->key, &picture->key)) continue;
        *link = e->next;
        e->next = v->gallery;
        e->wanted_at = step;
        return (v->gallery = e)->rows;
    }
    return NULL;
}

bool gallery_has_begun(const Vision *v, const Picture *picture) {
    return v->unfinished && digest_equal(&v->unfinished->key, &picture->key);
}

/* Keeps the most recent that fit beside `bytes` more. The plan counts one picture beyond the limit, so the
 * new one need not fit if it is alone. */
static bool make_room(Vision *v, uint64_t bytes, uint64_t step) {
    bool roomy = true;
    for (Encoded **link = &v->gallery, *e; (e = *link);) {
        bool fits = bytes + e->bytes <= v->gallery_limit;
        if (fits || e->wanted_at == step) {
            roomy &= fits;
            bytes += e->bytes;
            link = &e->next;
        } else {
            *link = e->next;
            mem_free(e);
        }
    }
    return roomy;
}

static void drop_work(Vision *v) {
    for (Sense sense = 0; sense < SENSE_COUNT; sense++)
        if (v->encoders[sense]) encoder_restart(v->encoders[sense]);
    frame_free(&v->frame);
    mem_free(v->unfinished);
    v->unfinished = NULL;
    v->seconds = 0;
}

static bool begin(Vision *v, const Picture *picture, uint64_t bytes, Error *error) {
    Sense sense = sense_of(picture->source);
    if (!v->encoders[sense] && !(v->encoders[sense] = encoder_open(&v->optics, sense, v->text, error)))
        return false;
    if (!(v->unfinished = mem_alloc(1, sizeof(Encoded) + bytes))) return fail_memory(error);
    v->unfinished->key = picture->key;
    v->unfinished->bytes = bytes;
    return picture->clip || vision_prepare_image(v, picture, &v->frame, error);
}

static View view_of(const Vision *v, const Picture *p) {
    if (p->source->kind == MEDIA_AUDIO)
        return (View){.cut = &p->cut, .sound = sound_piece(p->clip->sound, p->first_frame)};
    const Tower *tower = &v->optics.outlines[SENSE_SIGHT];
    View view = {tower, p->clip ? &tower->video : &tower->image, .cut = &p->cut};
    for (uint32_t i = 0; i < tower->frames; i++)
        view.frames[i] = p->clip ? &p->clip->frames[picture_frame(p, i)] : &v->frame;
    return view;
}

bool gallery_encode(Vision *v, const Picture *picture, uint64_t step, Error *error) {
    uint64_t bytes = (uint64_t)picture->tokens * model_input_width(v->text) * sizeof(float);
    bool begun = gallery_has_begun(v, picture), done = false;
    if (!begun) drop_work(v);
    if (!begun && !make_room(v, bytes, step)) return true;
    bool ok = begun || begin(v, picture, bytes, error);
    double start = system_seconds();
    ok = ok && encoder_advance(v->encoders[sense_of(picture->source)], view_of(v, picture),
                               v->unfinished->rows, &done, error);
    v->seconds += system_seconds() - start;
    if (done) {
        log_line(&v->log, LOG_DEBUG, "encoded %s as %u tokens in %.3f s, on the %s device",
                 picture->source->name, picture->tokens, v->seconds, v->optics.api->name);
        v->unfinished->next = v->gallery;
        v->gallery = v->unfinished;
        v->unfinished = NULL;
    }
    if (done || !ok) drop_work(v);
    return ok;
}

void gallery_close(Vision *v) {
    drop_work(v);
    for (Sense sense = 0; sense < SENSE_COUNT; sense++) encoder_close(v->encoders[sense]);
    for (Encoded *e; (e = v->gallery); mem_free(e)) v->gallery = e->next;
}
