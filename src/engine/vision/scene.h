/* A prompt that has images or sounds in it: what each row reads, and at which position. */
#pragma once

#include "media/clip.h"
#include "text/chat.h"

typedef struct Vision Vision;

/* What is encoded as one: an image, as many frames of a video as go into a patch, or a piece of a sound. */
typedef struct Picture {
    Digest key; /* of all that its rows depend on */
    Attachment *source;
    Clip *clip;           /* NULL for an image */
    uint32_t first_frame; /* or the piece */
    Cut cut;
    uint32_t tokens;
    uint32_t begin, end; /* its cells, with any markers whose positions it decides */
} Picture;

/* Which of its clip's frames is the picture's i-th. The last is repeated to fill a patch. */
static inline uint32_t picture_frame(const Picture *p, uint32_t i) {
    return p->first_frame + i < p->clip->count ? p->first_frame + i : p->clip->count - 1;
}

enum { NO_ROW = -1 };

typedef struct Cell {
    int32_t token;
    int32_t row; /* of its picture, which is read in place of the token; or NO_ROW */
    Position position;
} Cell;

/* A zeroed Scene is that of a prompt without any. */
typedef struct Scene {
    Cell *cells;
    size_t count, capacity;
    Picture *pictures; /* in order */
    size_t picture_count, picture_capacity;
    int32_t next_position; /* of what follows the cells */
} Scene;

/* Replaces the one token that the template has written for each attachment by all that the model's processor
 * would. Unless it is `whole`, the prompt may end before the last of them. Call scene_free even after a
 * failure. */
bool scene_compose(Vision *vision, const Conversation *conversation, bool whole, Prompt *prompt, Scene *scene,
                   Error *error);
void scene_free(Scene *scene);

Position scene_position(const Scene *scene, uint32_t index);
/* The first picture that ends after `index`, or NULL. */
const Picture *scene_next_picture(const Scene *scene, uint32_t index);
/* Where `tokens[first]` to `tokens[end - 1]` belong to a picture, puts parts of its key in their place. These
 * are negative, as no token is, so the prefix cache tells images apart with no notion of them. */
void scene_write_keys(const Scene *scene, uint32_t first, uint32_t end, int32_t *tokens);
