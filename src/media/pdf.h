/* A PDF as text and images, by way of poppler's tools. */
#pragma once

#include "media/attachment.h"

typedef struct Document {
    MediaPart *parts;
    size_t count, capacity;
    size_t bytes; /* of text and pixels */
    Arena arena;
} Document;

/* Each page gives its text layer or, with none, its image, and a blank one gives nothing. Call document_free
 * even after a failure. */
bool pdf_read(Str file, const char *name, Document *document, Error *error);
void document_free(Document *document);
