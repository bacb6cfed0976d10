#include "engine/vision/scene.h"

#include "base/size.h"
#include "engine/vision/composer.h"
#include "engine/vision/vision.h"

/* Far past any context. It bounds the memory that a flood of small images can ask for. */
enum { MOST_CELLS = 1 << 22 };

void compose_cell(Composer *c, Cell cell) {
    Scene *s = c->scene;
    if (c->failed) return;
    if (s->count == MOST_CELLS)
        c->failed =
            !fail(c->error, ERROR_CONTEXT_EXCEEDED, "the prompt is too long: over %d tokens", MOST_CELLS);
    else if (!mem_grow(&s->cells, &s->capacity, s->count + 1, sizeof cell))
        c->failed = !fail_memory(c->error);
    else
        s->cells[s->count++] = cell;
}

void compose_token(Composer *c, int32_t token) {
    int32_t at = c->scene->next_position++;
    compose_cell(c, (Cell){token, NO_ROW, {{at, at, at}}});
}

void compose_text(Composer *c, const char *text) {
    TokenList tokens = {0};
    c->failed = c->failed || !tokenizer_encode(c->tokenizer, str_from(text), NULL, 0, &tokens, c->error);
    for (size_t i = 0; i < tokens.count; i++) compose_token(c, tokens.ids[i]);
    token_list_free(&tokens);
}

static Digest key_of(const Composer *c, const Picture *p) {
    struct {
        Digest tower, source;
        uint32_t kind, width, frames[TOWER_MAX_FRAMES];
        Cut cut;
    } facts = {c->vision->identity, p->source->digest, p->source->kind, p->source->header.width,
               .cut = p->cut};
    facts.frames[0] = p->first_frame;
    for (uint32_t i = 0; p->source->kind == MEDIA_VIDEO && i < c->tower->frames; i++)
        facts.frames[i] = p->clip->numbers[picture_frame(p, i)];
    return digest_of(&facts, sizeof facts);
}

static void add_picture(Composer *c, Picture picture, uint32_t number) {
    Scene *s = c->scene;
    if (picture.source->kind == MEDIA_AUDIO)
        compose_sound(c, &picture);
    else
        compose_picture(c, &picture, number);
    if (c->failed) return;
    if (!mem_grow(&s->pictures, &s->picture_capacity, s->picture_count + 1, sizeof picture)) {
        c->failed = !fail_memory(c->error);
        return;
    }
    picture.key = key_of(c, &picture);
    attachment_hold(picture.source);
    if (picture.clip) clip_hold(picture.clip);
    s->pictures[s->picture_count++] = picture;
}

static void add_attachment(Composer *c, Attachment *a) {
    if (a->kind != MEDIA_VIDEO && a->kind != MEDIA_AUDIO) {
        Cut cut = cut_choose(c->tower, (Extent){a->header.width, a->header.height}, 0);
        add_picture(c, (Picture){.source = a, .cut = cut}, c->images++);
        return;
    }
    Clip *clip = vision_take_clip(c->vision, a, c->clip_bytes, c->error);
    if ((c->failed = !clip)) return;
    c->clip_bytes += clip->bytes;
    for (uint32_t piece = 0; piece < sound_pieces(clip->sound); piece++)
        add_picture(c, (Picture){.source = a, .clip = clip, .first_frame = piece}, 0);
    for (uint32_t frame = 0; frame < clip->count; frame += c->tower->frames)
        add_picture(c, (Picture){.source = a, .clip = clip, .first_frame = frame, .cut = clip->cut},
                    c->videos);
    c->videos += a->kind == MEDIA_VIDEO;
    clip_release(clip);
}

/* Some templates write all of a message's images before its sounds, so each kind is counted by itself. */
typedef enum Kind { KIND_IMAGE, KIND_VIDEO, KIND_SOUND, KIND_COUNT } Kind;

/* Walks a conversation's attachments of one kind in order. */
typedef struct Walk {
    size_t message, attachment;
} Walk;

static Attachment *take_attachment(const Conversation *conversation, Kind kind, Walk *at) {
    for (; at->message < conversation->count; at->message++, at->attachment = 0) {
        const Message *m = &conversation->messages[at->message];
        while (at->attachment < m->attachment_count) {
            Attachment *a = m->attachments[at->attachment++];
            if (kind == (a->kind == MEDIA_AUDIO   ? KIND_SOUND
                         : a->kind == MEDIA_VIDEO ? KIND_VIDEO
                                                  : KIND_IMAGE))
                return a;
        }
    }
    return NULL;
}

/* KIND_COUNT for a token that stands for none. */
static Kind kind_marked_by(const Vision *v, int32_t token) {
    if (optics_has(&v->optics, SENSE_HEARING) && token == v->markers[SENSE_HEARING].own) return KIND_SOUND;
    if (!optics_has(&v->optics, SENSE_SIGHT)) return KIND_COUNT;
    const Markers *m = &v->markers[SENSE_SIGHT];
    return token == m->own ? KIND_IMAGE : token == m->video ? KIND_VIDEO : KIND_COUNT;
}

static bool fail_template(const Attachment *a, Error *error) {
    if (a)
        error_set(error, ERROR_TEMPLATE, "the chat template leaves out %s, or another of its kind", a->name);
    else
        error_set(error, ERROR_TEMPLATE,
                  "the prompt has a place for an image or a sound that the conversation lacks");
    return fail_remedy(error, "Use the model's own template, and put images in the user's messages.");
}

static bool expand(Composer *c, const Conversation *conversation, Walk *walks, Prompt *prompt) {
    size_t history = prompt->history_tokens;
    for (size_t i = 0; i < prompt->tokens.count && !c->failed; i++) {
        int32_t token = prompt->tokens.ids[i];
        Kind kind = kind_marked_by(c->vision, token);
        if (kind == KIND_COUNT) {
            compose_prompt_token(c, token);
        } else {
            Attachment *a = take_attachment(conversation, kind, &walks[kind]);
            if (!a) return fail_template(a, c->error);
            add_attachment(c, a);
        }
        if (i + 1 == history) prompt->history_tokens = c->scene->count;
    }
    prompt->tokens.count = 0;
    for (size_t i = 0; i < c->scene->count; i++)
        if (!token_list_add(&prompt->tokens, c->scene->cells[i].token, c->error)) return false;
    return !c->failed;
}

bool scene_compose(Vision *vision, const Conversation *conversation, bool whole, Prompt *prompt, Scene *scene,
                   Error *error) {
    *scene = (Scene){0};
    Walk walks[KIND_COUNT] = {0};
    Composer c = {vision, &vision->optics.outlines[SENSE_SIGHT], vision->tokenizer, scene, error};
    if (!expand(&c, conversation, walks, prompt)) return false;
    for (Kind kind = 0; whole && kind < KIND_COUNT; kind++) {
        const Attachment *left = take_attachment(conversation, kind, &walks[kind]);
        if (left) return fail_template(left, error);
    }
    return true;
}

void scene_free(Scene *scene) {
    for (size_t i = 0; i < scene->picture_count; i++) {
        attachment_release(scene->pictures[i].source);
        clip_release(scene->pictures[i].clip);
    }
    mem_free(scene->pictures);
    mem_free(scene->cells);
    *scene = (Scene){0};
}

Position scene_position(const Scene *scene, uint32_t index) {
    if (index < scene->count) return scene->cells[index].position;
    int32_t at = scene->next_position + (int32_t)(index - scene->count);
    return (Position){{at, at, at}};
}

const Picture *scene_next_picture(const Scene *scene, uint32_t index) {
    size_t low = 0, high = scene->picture_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (scene->pictures[middle].end > index)
            high = middle;
        else
            low = middle + 1;
    }
    return low < scene->picture_count ? &scene->pictures[low] : NULL;
}

void scene_write_keys(const Scene *scene, uint32_t first, uint32_t end, int32_t *tokens) {
    for (size_t i = 0; i < scene->picture_count; i++) {
        const Picture *p = &scene->pictures[i];
        for (uint32_t at = MAX(first, p->begin); at < MIN(end, p->end); at++)
            tokens[at] = -1 - (int32_t)(p->key.words[(at - p->begin) % DIGEST_WORDS] >> 1);
    }
}
