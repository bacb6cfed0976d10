/* An image, a video or a sound as it was given. It never changes, and the last holder frees it. */
#pragma once

#include <stdatomic.h>

#include "media/digest.h"
#include "media/image.h"

/* The same values as weir_media_kind. A PDF is taken apart before it becomes attachments. */
typedef enum MediaKind { MEDIA_IMAGE, MEDIA_RGB, MEDIA_VIDEO, MEDIA_PDF, MEDIA_AUDIO } MediaKind;

typedef struct Attachment {
    atomic_uint holders;
    MediaKind kind;
    char name[160];     /* for messages */
    ImageHeader header; /* of an image */
    Digest digest;
    size_t size;
    char bytes[];
} Attachment;

typedef struct Media {
    MediaKind kind;
    Str bytes;
    uint32_t width, height; /* of MEDIA_RGB */
    const char *name;
} Media;

/* Copies the bytes, and checks an image's header. */
Attachment *attachment_open(Media media, Error *error);
Attachment *attachment_hold(Attachment *attachment);
void attachment_release(Attachment *attachment);

static inline Str attachment_bytes(const Attachment *attachment) {
    return (Str){attachment->bytes, attachment->size};
}

/* An attachment, unless it is NULL, and then text. */
typedef struct MediaPart {
    Attachment *attachment;
    Str text;
} MediaPart;

/* Refuses what would need a larger budget for media in flight than `live`. */
bool fail_media_memory(uint64_t need, uint64_t live, Error *error);
