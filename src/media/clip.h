/* The frames of a video that a model's own processor would take, by way of ffmpeg. */
#pragma once

#include "media/attachment.h"
#include "media/cut.h"

/* It never changes once it is open, and the last holder frees it. */
typedef struct Clip {
    atomic_uint holders;
    Digest digest; /* the video's */
    Cut cut;
    double rate; /* the video's frames in a second */
    uint32_t count;
    uint32_t *numbers; /* [count]: of each among the video's frames, never decreasing */
    Frame *frames;     /* [count] */
    uint64_t bytes;
} Clip;

/* Frames that would take more than `most_bytes` are refused before any is decoded. */
Clip *clip_open(const Tower *tower, const Attachment *video, uint64_t most_bytes, Error *error);
Clip *clip_hold(Clip *clip);
void clip_release(Clip *clip);
