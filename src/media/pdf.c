#include "media/pdf.h"

#include <stdio.h>

#include "base/system.h"
#include "base/utf8.h"
#include "media/child.h"
#include "media/ppm.h"

#define PAGE_SIDE "1536" /* pixels, along the longer edge: about 130 to the inch */

enum { MOST_SECONDS = 60, MOST_TEXT_BYTES = 16 << 20, MOST_PAGE_BYTES = 8 << 20, MOST_SCANS = 32 };

typedef struct Reading {
    Child child;
    const char *name;
    Document *document;
    uint32_t scans;
} Reading;

/* It takes over the attachment. */
static bool add_part(Document *d, Attachment *attachment, Str text, Error *error) {
    Buffer paragraph = {0};
    utf8_append_repaired(&paragraph, text);
    buffer_add(&paragraph, STR("\n\n"));
    Str kept = {paragraph.failed ? NULL : arena_copy(&d->arena, paragraph.data, paragraph.size),
                paragraph.size};
    buffer_free(&paragraph);
    if (!kept.data || !mem_grow(&d->parts, &d->capacity, d->count + 1, sizeof *d->parts))
        return attachment_release(attachment), fail_memory(error);
    d->bytes += kept.size + (attachment ? attachment->size : 0);
    d->parts[d->count++] = (MediaPart){attachment, kept};
    return true;
}

static bool add_image(Reading *r, uint32_t page, Str ppm, Error *error) {
    Image image;
    if (!ppm.size || ppm_read(ppm, &image) != ppm.size)
        return fail(error, ERROR_INVALID_ARGUMENT, "pdftoppm gives no image of page %u", page);
    if (memcmp(image.rgb, image.rgb + 3, image_bytes(&image) - 3) == 0) return true; /* all one colour */
    if (++r->scans > MOST_SCANS) {
        error_set(error, ERROR_INVALID_ARGUMENT, "it has more than %d pages without a text layer",
                  MOST_SCANS);
        return fail_remedy(error, "Send fewer pages at a time.");
    }
    char name[sizeof((Attachment *)0)->name];
    snprintf(name, sizeof name, "%.120s, scanned page %u", r->name, page);
    Attachment *scan = attachment_open(
        (Media){MEDIA_RGB, {(const char *)image.rgb, image_bytes(&image)}, image.width, image.height, name},
        error);
    return scan && add_part(r->document, scan, STR(""), error);
}

static bool add_scan(Reading *r, uint32_t page, Error *error) {
    char number[16];
    snprintf(number, sizeof number, "%u", page);
    Child child = r->child;
    child.arguments =
        (const char *[]){"pdftoppm", "-f", number, "-l", number, "-scale-to", PAGE_SIDE, CHILD_INPUT, NULL};
    Buffer ppm = {0};
    bool ok =
        child_collect(child, MOST_PAGE_BYTES, &ppm, error) && add_image(r, page, buffer_str(&ppm), error);
    buffer_free(&ppm);
    return ok;
}

/* A form feed ends each page. */
static bool add_pages(Reading *r, Str text, Error *error) {
    uint32_t page = 1;
    for (size_t at = 0, end; (end = str_find(text, STR("\f"), at)) != STR_NOT_FOUND; at = end + 1, page++) {
        Str layer = str_trim(str_slice(text, at, end));
        if (!(layer.size ? add_part(r->document, NULL, layer, error) : add_scan(r, page, error)))
            return false;
    }
    return r->document->count || fail(error, ERROR_INVALID_ARGUMENT, "every page of it is blank");
}

bool pdf_read(Str file, const char *name, Document *document, Error *error) {
    enum { LATEST_SIGNATURE = 1024 };
    *document = (Document){0};
    Reading r = {{(const char *[]){"pdftotext", "-enc", "UTF-8", CHILD_INPUT, "-", NULL}, "poppler-utils",
                  file, system_seconds() + MOST_SECONDS},
                 name,
                 document};
    Buffer text = {0};
    bool ok = (str_find(file, STR("%PDF-"), 0) <= LATEST_SIGNATURE ||
               fail(error, ERROR_INVALID_ARGUMENT, "it is not a PDF")) &&
              child_collect(r.child, MOST_TEXT_BYTES, &text, error) &&
              add_pages(&r, buffer_str(&text), error);
    buffer_free(&text);
    return ok || fail_context(error, "%s", name);
}

void document_free(Document *d) {
    for (size_t i = 0; i < d->count; i++) attachment_release(d->parts[i].attachment);
    mem_free(d->parts);
    arena_free(&d->arena);
    *d = (Document){0};
}
