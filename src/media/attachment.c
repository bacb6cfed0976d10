#include "media/attachment.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/size.h"

static bool read_header(Media m, ImageHeader *header, Error *error) {
    *header = (ImageHeader){0};
    if (m.kind == MEDIA_IMAGE) return image_read_header(m.bytes, header, error);
    if (m.kind == MEDIA_VIDEO || m.kind == MEDIA_AUDIO)
        return m.bytes.size || fail(error, ERROR_INVALID_ARGUMENT, "it is empty");
    *header = (ImageHeader){m.width, m.height};
    return image_check_size(m.width, m.height, error) &&
           (m.bytes.size == (size_t)m.width * m.height * 3 ||
            fail(error, ERROR_INVALID_ARGUMENT, "%zu bytes are not %u x %u pixels of RGB", m.bytes.size,
                 m.width, m.height));
}

Attachment *attachment_open(Media media, Error *error) {
    ImageHeader header;
    if (!read_header(media, &header, error)) return (void)fail_context(error, "%s", media.name), NULL;
    Attachment *a = mem_alloc(1, sizeof *a + media.bytes.size);
    if (!a) return (void)fail_memory(error), NULL;
    atomic_init(&a->holders, 1);
    a->kind = media.kind;
    snprintf(a->name, sizeof a->name, "%s", media.name);
    a->header = header;
    a->size = media.bytes.size;
    memcpy(a->bytes, media.bytes.data, a->size);
    a->digest = digest_of(a->bytes, a->size);
    return a;
}

Attachment *attachment_hold(Attachment *attachment) {
    attachment->holders++;
    return attachment;
}

void attachment_release(Attachment *attachment) {
    if (attachment && --attachment->holders == 0) mem_free(attachment);
}

bool fail_media_memory(uint64_t need, uint64_t live, Error *error) {
    error_set(error, ERROR_INVALID_ARGUMENT,
              "it is too large: it needs --media-live-mib %" PRIu64 ", which is %" PRIu64,
              ceil_div(need, 1 << 20), ceil_div(live, 1 << 20));
    return fail_remedy(error, "Make it smaller or shorter, or raise that option.");
}
