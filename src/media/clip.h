/* The frames of a video that a model's own processor would take, by way of ffmpeg; or a sound's samples. */
#pragma once

#include "media/attachment.h"
#include "media/cut.h"

/* It never changes once it is decoded, and the last holder frees it. */
typedef struct Clip {
    struct Clip *next; /* for whoever keeps a list */
    atomic_uint holders;
    Digest digest; /* the video's */
    Extent size;   /* the same */
    Cut cut;
    double rate; /* the video's frames in a second */
    uint32_t count;
    uint32_t *numbers;            /* [count]: of each among the video's frames, never decreasing */
    Frame *frames;                /* [count] */
    Sound sound;                  /* in place of all those */
    uint64_t bytes, decode_bytes; /* of the frames, and besides them while they are decoded */
} Clip;

/* Chooses the frames and their size, and takes little memory. */
Clip *clip_open(const Tower *tower, const Attachment *video, Error *error);
/* It is decoded already. `limit` is as for sound_decode. */
Clip *clip_of_sound(const Attachment *audio, uint64_t limit, Error *error);
bool clip_decode(const Tower *tower, Clip *clip, const Attachment *video, Error *error);
Clip *clip_hold(Clip *clip);
void clip_release(Clip *clip);
