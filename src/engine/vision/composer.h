/* A scene in the making. After a failure, the calls do nothing. */
#pragma once

#include "engine/vision/scene.h"

typedef struct Composer {
    Vision *vision;
    const Tower *tower; /* for images */
    const Tokenizer *tokenizer;
    Scene *scene;
    Error *error;
    bool failed;
    uint32_t images, videos; /* so far */
    uint64_t clip_bytes;
    size_t canvas_end; /* the cell after the latest canvas, or 0 */
} Composer;

/* scene.c */

void compose_cell(Composer *c, Cell cell);
/* These two take the next positions of text. The text's control tokens are real. */
void compose_token(Composer *c, int32_t token);
void compose_text(Composer *c, const char *text);

/* placeholders.c: what each style of tower expects in the prompt. */

/* Also sets the picture's `begin` and `end`. `number` counts the images, or the videos, before it. */
void compose_picture(Composer *c, Picture *picture, uint32_t number);
/* The same for a piece of a sound. */
void compose_sound(Composer *c, Picture *picture);
/* Any token that the template wrote, but an attachment's. */
void compose_prompt_token(Composer *c, int32_t token);
