/* All that an open model has for seeing and hearing. */
#pragma once

#include <pthread.h>

#include "engine/vision/encoder.h"
#include "engine/vision/scene.h"

/* The ids of MarkerNames; -1 for those that the tower has no use for. */
typedef struct Markers {
    int32_t own, video, open, close, slice_open, slice_close, line_end, newline;
} Markers;

/* A picture's rows. */
typedef struct Encoded {
    struct Encoded *next; /* the most recently wanted come first */
    Digest key;
    uint64_t bytes;
    uint64_t wanted_at; /* the step */
    float rows[];
} Encoded;

enum { KNOWN_WHOLE = 512 };

struct Vision {
    /* These never change. */
    Optics optics;
    const Model *text;
    const Tokenizer *tokenizer;
    Log log;
    Markers markers[SENSE_COUNT];
    Digest identity;
    uint64_t decode_limit, clip_limit, gallery_limit; /* bytes */

    pthread_mutex_t decoding;  /* one image at a time; also held for `whole` */
    Digest whole[KNOWN_WHOLE]; /* files that have been decoded once, by a hash of their digest */
    pthread_mutex_t filming;   /* one video or sound at a time; also held for `clips` */
    Clip *clips; /* the newest first; kept while there is room, since the next turn shows them again */

    /* The model's lock is held for the rest. */
    Encoder *encoders[SENSE_COUNT]; /* NULL until they are needed */
    Encoded *gallery;
    Encoded *unfinished; /* or NULL */
    Frame frame;         /* its pixels, unless it is from a video */
    double seconds;      /* spent on it */
};

static inline Sense sense_of(const Attachment *attachment) {
    return attachment->kind == MEDIA_AUDIO ? SENSE_HEARING : SENSE_SIGHT;
}

/* vision.c. Any thread may call these without the model's lock. */

/* Before the plan is made, since that counts the tower. A `text` without a family stands for weights that
 * could not be read. Call vision_close even after a failure. */
bool vision_find(Vision *vision, const char *name, const Checkpoint *checkpoint, const Model *text,
                 const Tokenizer *tokenizer, const weir_model_options *options, Error *error);
/* `live_bytes` is what the plan gives to media in flight, or 0 if it has no room for the tower. */
bool vision_open(Vision *vision, uint64_t live_bytes, const weir_model_options *options, Error *error);
void vision_close(Vision *vision);

/* Refuses a conversation with attachments that the model cannot take. */
bool vision_accepts(const Vision *vision, const Conversation *conversation, Error *error);
/* Decodes the images that it has not before, so that a damaged one is refused before any reply begins. */
bool vision_check_scene(Vision *vision, const Scene *scene, Error *error);
/* `held_bytes` is what the prompt's earlier videos and sounds take. The caller releases the clip. */
Clip *vision_take_clip(Vision *vision, const Attachment *source, uint64_t held_bytes, Error *error);
/* Call frame_free even after a failure. */
bool vision_prepare_image(Vision *vision, const Picture *picture, Frame *frame, Error *error);

/* gallery.c: encoded pictures, kept for as long as there is room. These need the model's lock. */

/* NULL unless it is encoded. One that is found is safe from eviction for the rest of that step. */
const float *gallery_find(Vision *vision, const Picture *picture, uint64_t step);
bool gallery_has_begun(const Vision *vision, const Picture *picture);
/* Does a piece of the work, dropping that on any other picture. If pictures that are safe leave no room, it
 * does nothing until they have been read. */
bool gallery_encode(Vision *vision, const Picture *picture, uint64_t step, Error *error);
void gallery_close(Vision *vision);
