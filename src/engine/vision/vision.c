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

static bool find_markers(Vision *v, Sense sense, Error *error) {
    const MarkerNames *n = v->optics.outlines[sense].markers;
    Markers *m = &v->markers[sense];
    const char *const names[] = {n->own,        n->video,       n->open,    n->close,
                                 n->slice_open, n->slice_close, n->line_end};
    int32_t *const ids[] = {&m->own,        &m->video,       &m->open,    &m->close,
                            &m->slice_open, &m->slice_close, &m->line_end};
    if (!v->tokenizer) return fail(error, ERROR_UNSUPPORTED, "it has no tokenizer");
    m->newline = find_newline(v->tokenizer);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        *ids[i] = names[i] ? tokenizer_find(v->tokenizer, str_from(names[i])) : -1;
        if (*ids[i] < 0 && names[i] && ids[i] != &m->video)
            return fail(error, ERROR_UNSUPPORTED, "its tokenizer lacks %s, which its tower needs", names[i]);
    }
    return true;
}

/* Returns whether the model may go on without. */
static bool give_up(Vision *v, Sense sense, const weir_model_options *o, Error *error) {
    optics_give_up(&v->optics, sense, error);
    *error = v->optics.absences[sense];
    return !optics_wanted(o);
}

bool vision_find(Vision *v, const char *name, const Checkpoint *checkpoint, const Model *text,
                 const Tokenizer *tokenizer, const weir_model_options *o, Error *error) {
    *v = (Vision){.text = text, .tokenizer = tokenizer, .log = {o->log, o->user}};
    pthread_mutex_init(&v->decoding, NULL);
    pthread_mutex_init(&v->filming, NULL);
    if (text->family && !optics_open(&v->optics, name, checkpoint, text, o, !o->tokenizer_only, error))
        return false;
    for (Sense sense = 0; sense < SENSE_COUNT; sense++) {
        if (!text->family)
            error_set(&v->optics.absences[sense], ERROR_UNSUPPORTED,
                      "the model was opened for its tokenizer only");
        if (optics_has(&v->optics, sense) && !find_markers(v, sense, error) && !give_up(v, sense, o, error))
            return false;
    }
    return true;
}

/* Keys outlive the process only in the prefix cache's file, which is already tied to the text model. */
static bool identify(Vision *v, bool lasting, Error *error) {
    const Tower *tower = &v->optics.outlines[SENSE_SIGHT];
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

static bool open_sense(Vision *v, Sense sense, bool has_room, const weir_model_options *o, Error *error) {
    if (has_room) return !o->vision || (v->encoders[sense] = encoder_open(&v->optics, sense, v->text, error));
    error_set(error, ERROR_UNSUPPORTED,
              "its %s tower does not fit in the memory that is left; --vision makes room for it",
              sense == SENSE_SIGHT ? "vision" : "audio");
    error_set_remedy(error, "Add --vision, and lower --image-max-tokens if memory is short.");
    log_line(&v->log, LOG_INFO, "text only: %s", error->message);
    return give_up(v, sense, o, error);
}

bool vision_open(Vision *v, uint64_t live_bytes, const weir_model_options *o, Error *error) {
    v->gallery_limit = live_bytes / GALLERY_SHARE;
    v->decode_limit = live_bytes / DECODE_SHARE;
    v->clip_limit = live_bytes / CLIP_SHARE;
    for (Sense sense = 0; sense < SENSE_COUNT; sense++)
        if (optics_has(&v->optics, sense) && !open_sense(v, sense, live_bytes > 0, o, error)) return false;
    return !v->optics.bytes.ram || identify(v, o->prefix_cache_file != NULL, error);
}

void vision_close(Vision *v) {
    gallery_close(v);
    for (Clip *clip; (clip = v->clips); clip_release(clip)) v->clips = clip->next;
    optics_close(&v->optics);
    pthread_mutex_destroy(&v->decoding);
    pthread_mutex_destroy(&v->filming);
}

static bool accepts(const Vision *v, const Attachment *a, Error *error) {
    Sense sense = sense_of(a);
    if (!optics_has(&v->optics, sense)) return *error = v->optics.absences[sense], false;
    return a->kind != MEDIA_VIDEO ||
           (v->optics.outlines[sense].most_frames && v->markers[sense].video >= 0) ||
           fail(error, ERROR_UNSUPPORTED, "Weir can show this model images, but not video");
}

bool vision_accepts(const Vision *v, const Conversation *conversation, Error *error) {
    for (const Message *m = conversation->messages; m < conversation->messages + conversation->count; m++)
        for (size_t i = 0; i < m->attachment_count; i++)
            if (!accepts(v, m->attachments[i], error))
                return fail_context(error, "%s", m->attachments[i]->name);
    return true;
}

bool vision_prepare_image(Vision *v, const Picture *picture, Frame *frame, Error *error) {
    const Attachment *a = picture->source;
    Image image = {a->header.width, a->header.height, (uint8_t *)a->bytes}, decoded = {0};
    const Tower *tower = &v->optics.outlines[SENSE_SIGHT];
    *frame = (Frame){0};
    pthread_mutex_lock(&v->decoding);
    bool ok = a->kind == MEDIA_RGB ? frame_open(tower, &image, &picture->cut, frame, error)
                                   : image_decode(attachment_bytes(a), &decoded, error) &&
                                         frame_open(tower, &decoded, &picture->cut, frame, error);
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
    Digest *known = &v->whole[a->digest.words[0] % KNOWN_WHOLE];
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

/* It is decoded in the memory that an image would be. */
static Clip *open_sound(Vision *v, const Attachment *audio, Error *error) {
    pthread_mutex_lock(&v->decoding);
    Clip *clip = clip_of_sound(audio, v->decode_limit, error);
    pthread_mutex_unlock(&v->decoding);
    if (clip || error->code != ERROR_BUDGET_TOO_SMALL) return clip;
    error_set(error, ERROR_INVALID_ARGUMENT, "it is too long for --media-live-mib, which is %llu",
              (unsigned long long)(v->decode_limit * DECODE_SHARE >> 20));
    error_set_remedy(error, "Make it shorter, or raise that option.");
    return NULL;
}

static Clip *add_clip(Vision *v, const Attachment *source, uint64_t held_bytes, Error *error) {
    const Tower *tower = &v->optics.outlines[SENSE_SIGHT];
    bool is_sound = source->kind == MEDIA_AUDIO;
    Clip *clip = is_sound ? open_sound(v, source, error) : clip_open(tower, source, error);
    if (!clip) return NULL;
    uint64_t need = clip->bytes + clip->decode_bytes;
    if ((need + held_bytes <= v->clip_limit ||
         fail_media_memory((need + held_bytes) * CLIP_SHARE, v->clip_limit * CLIP_SHARE, error)) &&
        (make_room_for_clip(v, need) ||
         fail(error, ERROR_BUSY, "other replies' videos and sounds take the memory for it")) &&
        (is_sound || clip_decode(tower, clip, source, error))) {
        clip->next = v->clips;
        return v->clips = clip;
    }
    clip_release(clip);
    return NULL;
}

/* One file may serve as both a video and a sound. */
static bool is_from(const Clip *clip, const Attachment *source) {
    return digest_equal(&clip->digest, &source->digest) &&
           (clip->sound.count > 0) == (source->kind == MEDIA_AUDIO);
}

Clip *vision_take_clip(Vision *v, const Attachment *source, uint64_t held_bytes, Error *error) {
    pthread_mutex_lock(&v->filming);
    Clip *clip = v->clips;
    while (clip && !is_from(clip, source)) clip = clip->next;
    if (clip || (clip = add_clip(v, source, held_bytes, error))) clip_hold(clip);
    pthread_mutex_unlock(&v->filming);
    if (!clip) error_add_context(error, "%s", source->name);
    return clip;
}
