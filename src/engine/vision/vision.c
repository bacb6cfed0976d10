#include "engine/vision/vision.h"

#include "base/size.h"
#include "engine/fingerprint.h"

/* Of the memory for media in flight: an image being decoded, videos' frames, and encoded pictures. */
enum { DECODE_SHARE = 2, CLIP_SHARE = 4, GALLERY_SHARE = 4 };

static int32_t find_newline(const Tokenizer *tokenizer) {
    TokenList tokens = {0};
    Error ignored;
    bool found = tokenizer_encode(tokenizer, STR("\n"), NULL, 0, &tokens, &ignored) && tokens.count == 1;
    int32_t token = found ? tokens.ids[0] : -1;
    token_list_free(&tokens);
    return token;
}

static bool find_markers(Vision *v, Error *error) {
    static const char *const grid[] = {"<|image_pad|>", "<|vision_start|>", "<|vision_end|>", NULL};
    static const char *const sliced[] = {"<|image_pad|>", "<image>", "</image>", "<slice>", "</slice>", NULL};
    Markers *m = &v->markers;
    int32_t *const ids[] = {&m->image, &m->open, &m->close, &m->slice_open, &m->slice_close};
    const char *const *names = v->optics.outline.style == STYLE_GRID ? grid : sliced;
    if (!v->tokenizer) return fail(error, ERROR_UNSUPPORTED, "it has no tokenizer");
    *m = (Markers){
        -1, tokenizer_find(v->tokenizer, STR("<|video_pad|>")), -1, -1, -1, -1, find_newline(v->tokenizer)};
    for (size_t i = 0; names[i]; i++)
        if ((*ids[i] = tokenizer_find(v->tokenizer, str_from(names[i]))) < 0)
            return fail(error, ERROR_UNSUPPORTED, "its tokenizer lacks %s, which the vision tower needs",
                        names[i]);
    return true;
}

/* Returns whether the model may go on without. */
static bool go_blind(Vision *v, const weir_model_options *o, Error *error) {
    error_add_context(error, "this model cannot take images");
    v->optics.absence = *error;
    v->optics.source = NULL;
    v->optics.bytes = (TowerBytes){0};
    return !optics_wanted(o);
}

bool vision_find(Vision *v, const char *name, const Checkpoint *checkpoint, const Model *text,
                 const Tokenizer *tokenizer, const weir_model_options *o, Error *error) {
    *v = (Vision){.text = text, .tokenizer = tokenizer, .log = {o->log, o->user}};
    pthread_mutex_init(&v->decoding, NULL);
    pthread_mutex_init(&v->filming, NULL);
    if (!text->family) {
        error_set(&v->optics.absence, ERROR_UNSUPPORTED, "the model was opened for its tokenizer only");
        return true;
    }
    if (!optics_open(&v->optics, name, checkpoint, text, o, !o->tokenizer_only, error)) return false;
    return !v->optics.source || find_markers(v, error) || go_blind(v, o, error);
}

/* Keys outlive the process only in the prefix cache's file, which is already tied to the text model. */
static bool identify(Vision *v, bool lasting, Error *error) {
    const Tower *tower = &v->optics.outline;
    uint64_t sum = 0;
    if (lasting && v->optics.projector && !checkpoint_fingerprint(v->optics.projector, &sum, error))
        return false;
    const Processing *image = &tower->image, *video = &tower->video;
    const Digest parts[] = {digest_of(&sum, sizeof sum),
                            digest_of(image->mean, sizeof image->mean),
                            digest_of(image->deviation, sizeof image->deviation),
                            digest_of(video->mean, sizeof video->mean),
                            digest_of(video->deviation, sizeof video->deviation),
                            digest_of(&tower->token_side, sizeof tower->token_side)};
    v->identity = digest_of(parts, sizeof parts);
    return true;
}

bool vision_open(Vision *v, uint64_t live_bytes, const weir_model_options *o, Error *error) {
    if (!v->optics.source) return true;
    if (live_bytes == 0) {
        error_set(error, ERROR_UNSUPPORTED,
                  "its vision tower does not fit in the memory that is left; "
                  "--vision makes room for it");
        error_set_remedy(error, "Add --vision, and lower --image-max-tokens if memory is short.");
        log_line(&v->log, LOG_INFO, "text only: %s", error->message);
        return go_blind(v, o, error);
    }
    v->gallery_limit = live_bytes / GALLERY_SHARE;
    v->decode_limit = live_bytes / DECODE_SHARE;
    v->clip_limit = live_bytes / CLIP_SHARE;
    return identify(v, o->prefix_cache_file != NULL, error) &&
           (!o->vision || (v->encoder = encoder_open(&v->optics, v->text, error)));
}

void vision_close(Vision *v) {
    gallery_close(v);
    for (Clip *clip; (clip = v->clips); clip_release(clip)) v->clips = clip->next;
    optics_close(&v->optics);
    pthread_mutex_destroy(&v->decoding);
    pthread_mutex_destroy(&v->filming);
}

bool vision_accepts(const Vision *v, const Conversation *conversation, Error *error) {
    const Attachment *first = conversation_first_attachment(conversation);
    if (!first || v->optics.source) return true;
    *error = v->optics.absence;
    return fail_context(error, "%s", first->name);
}

bool vision_prepare_image(Vision *v, const Picture *picture, Frame *frame, Error *error) {
    const Attachment *a = picture->source;
    Image image = {a->header.width, a->header.height, (uint8_t *)a->bytes}, decoded = {0};
    *frame = (Frame){0};
    pthread_mutex_lock(&v->decoding);
    bool ok = a->kind == MEDIA_RGB ? frame_open(&image, &picture->cut, frame, error)
                                   : image_decode(attachment_bytes(a), &decoded, error) &&
                                         frame_open(&decoded, &picture->cut, frame, error);
    image_free(&decoded);
    pthread_mutex_unlock(&v->decoding);
    return ok || fail_context(error, "%s", a->name);
}

static bool check_image(Vision *v, const Picture *picture, Error *error) {
    const Attachment *a = picture->source;
    uint64_t need =
        a->header.decode_bytes + frame_bytes(&picture->cut, (Extent){a->header.width, a->header.height});
    if (need > v->decode_limit)
        return fail_media_memory(need * DECODE_SHARE, v->decode_limit * DECODE_SHARE, error);
    if (a->kind == MEDIA_RGB) return true;
    Digest *known = &v->sound[a->digest.words[0] % KNOWN_SOUND];
    Image image = {0};
    pthread_mutex_lock(&v->decoding);
    bool ok = digest_equal(known, &a->digest) || image_decode(attachment_bytes(a), &image, error);
    if (ok) *known = a->digest;
    image_free(&image);
    pthread_mutex_unlock(&v->decoding);
    return ok;
}

bool vision_check_scene(Vision *v, const Scene *scene, Error *error) {
    for (size_t i = 0; i < scene->picture_count; i++) {
        const Picture *p = &scene->pictures[i];
        if (!p->clip && !check_image(v, p, error)) return fail_context(error, "%s", p->source->name);
    }
    return true;
}

/* Drops the oldest clips that no prompt holds, until `bytes` more fit. Returns whether they do. */
static bool make_room_for_clip(Vision *v, uint64_t bytes) {
    for (;;) {
        uint64_t total = bytes;
        Clip **oldest = NULL;
        for (Clip **link = &v->clips; *link; link = &(*link)->next) {
            total += (*link)->bytes;
            if ((*link)->holders == 1) oldest = link;
        }
        if (total <= v->clip_limit || !oldest) return total <= v->clip_limit;
        Clip *dropped = *oldest;
        *oldest = dropped->next;
        clip_release(dropped);
    }
}

static Clip *add_clip(Vision *v, const Attachment *video, uint64_t held_bytes, Error *error) {
    Clip *clip = clip_open(&v->optics.outline, video, error);
    if (!clip) return NULL;
    uint64_t need = clip->bytes + clip->decode_bytes;
    if ((need + held_bytes <= v->clip_limit ||
         fail_media_memory((need + held_bytes) * CLIP_SHARE, v->clip_limit * CLIP_SHARE, error)) &&
        (make_room_for_clip(v, need) ||
         fail(error, ERROR_BUSY, "other replies' videos take the memory for it")) &&
        clip_decode(clip, video, error)) {
        clip->next = v->clips;
        return v->clips = clip;
    }
    clip_release(clip);
    return NULL;
}

Clip *vision_take_clip(Vision *v, const Attachment *video, uint64_t held_bytes, Error *error) {
    pthread_mutex_lock(&v->filming);
    Clip *clip = v->clips;
    while (clip && !digest_equal(&clip->digest, &video->digest)) clip = clip->next;
    if (clip || (clip = add_clip(v, video, held_bytes, error))) clip_hold(clip);
    pthread_mutex_unlock(&v->filming);
    if (!clip) error_add_context(error, "%s", video->name);
    return clip;
}
