#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "engine/vision/composer.h"
#include "engine/vision/vision.h"

/* One picture's cells. Places are counted in tokens from its top left corner. */
typedef struct Painter {
    Composer *c;
    int32_t pad;
    int32_t origin; /* the position at which it starts */
    int32_t rows;   /* so far */
} Painter;

/* Whether tokens take their positions from where they lie in it, and not as text does. */
static bool places_by_picture(const Tower *tower) {
    return tower->style == STYLE_GRID || tower->style == STYLE_CANVAS;
}

static void paint(Painter *p, int32_t token, bool is_row, int64_t y, int64_t x) {
    int32_t at = p->origin;
    Position position = {{at, (int32_t)MAX(at + y, 0), (int32_t)MAX(at + x, 0)}};
    if (!places_by_picture(p->c->tower)) {
        at = p->c->scene->next_position++;
        position = (Position){{at, at, at}};
    }
    compose_cell(p->c, (Cell){token, is_row ? p->rows++ : NO_ROW, position});
}

static void paint_view(Painter *p, Extent size, uint32_t top, uint32_t left) {
    int32_t line_end = p->c->vision->markers[SENSE_SIGHT].line_end;
    for (uint32_t y = 0; y < size.height; y++) {
        if (y > 0 && line_end >= 0) paint(p, line_end, false, 0, 0);
        for (uint32_t x = 0; x < size.width; x++) paint(p, p->pad, true, top + y, left + x);
    }
}

/* Place i of `count` that are spread from the first of `room` to its last. The model's code works from the
 * nearer end in single precision, which decides the ties. */
static int64_t stretch(uint32_t i, uint32_t count, uint32_t room) {
    if (count == 1) return 0;
    float last = (float)(room - 1), step = last / (float)(count - 1);
    return (int64_t)nearbyintf(i < count / 2 ? step * (float)i : last - step * (float)(count - 1 - i));
}

/* The canvas is the slices side by side, and the thumbnail is stretched over it. */
static Extent paint_slices(Painter *p, const Cut *cut) {
    const Markers *m = &p->c->vision->markers[SENSE_SIGHT];
    Extent thumbnail = cut_view_tokens(p->c->tower, cut, 0), slice = cut_view_tokens(p->c->tower, cut, 1);
    Extent canvas = {cut->grid.width * slice.width, cut->grid.height * slice.height};
    if (cut_views(cut) == 1) canvas = thumbnail;
    paint(p, m->open, false, -1, -1);
    for (uint32_t y = 0; y < thumbnail.height; y++)
        for (uint32_t x = 0; x < thumbnail.width; x++)
            paint(p, p->pad, true, stretch(y, thumbnail.height, canvas.height),
                  stretch(x, thumbnail.width, canvas.width));
    paint(p, m->close, false, canvas.height, canvas.width);
    for (uint32_t row = 0, top = 0; row < cut->grid.height; row++, top += slice.height) {
        if (row > 0) paint(p, m->newline, false, top - 1, canvas.width);
        for (uint32_t left = 0; left < canvas.width; left += slice.width) {
            paint(p, m->slice_open, false, top, left);
            paint_view(p, slice, top, left);
            paint(p, m->slice_close, false, top + slice.height - 1, left + slice.width - 1);
        }
    }
    return canvas;
}

static void write_time(Composer *c, const Picture *picture) {
    const Clip *clip = picture->clip;
    double first = clip->numbers[picture->first_frame] / clip->rate;
    double last = clip->numbers[picture_frame(picture, c->tower->frames - 1)] / clip->rate;
    char text[64];
    snprintf(text, sizeof text, "<%.1f seconds>", (first + last) / 2);
    char *comma = strchr(text, ','); /* the locale's */
    if (comma) *comma = '.';
    compose_text(c, text);
}

static void write_clock(Composer *c, const Picture *picture) {
    uint64_t seconds = (uint64_t)(picture->clip->numbers[picture->first_frame] / picture->clip->rate);
    char text[64];
    snprintf(text, sizeof text, "%s%02u:%02u ", picture->first_frame ? " " : "", (unsigned)(seconds / 60),
             (unsigned)(seconds % 60));
    compose_text(c, text);
}

static void write_number(Composer *c, uint32_t number) {
    char text[64];
    snprintf(text, sizeof text, "<image_id>%u</image_id>", number);
    compose_text(c, text);
}

void compose_picture(Composer *c, Picture *picture, uint32_t number) {
    Scene *scene = c->scene;
    const Markers *m = &c->vision->markers[SENSE_SIGHT];
    TowerStyle style = c->tower->style;
    bool sliced = style == STYLE_SLICES || style == STYLE_CANVAS;
    /* For these two, the template writes the markers around an image. */
    bool framed = !sliced && style != STYLE_CENTRED &&
                  (picture->clip || (style != STYLE_GRID && style != STYLE_PADDED));
    if (c->tower->image.numbered && picture->first_frame == 0) write_number(c, number);
    if (framed && picture->clip) (style == STYLE_GRID ? write_time : write_clock)(c, picture);
    if (framed && m->open >= 0) compose_token(c, m->open);

    Painter painter = {c, picture->clip ? m->video : m->own, scene->next_position};
    Extent size = cut_view_tokens(c->tower, &picture->cut, 0);
    picture->begin = (uint32_t)scene->count;
    if (sliced)
        size = paint_slices(&painter, &picture->cut);
    else if (style == STYLE_CENTRED) /* its delimiters are rows too */
        paint_view(&painter, (Extent){size.height * (size.width + 1) + 2, 1}, 0, 0);
    else
        paint_view(&painter, size, 0, 0);
    picture->end = (uint32_t)scene->count;
    picture->tokens = (uint32_t)painter.rows;
    if (places_by_picture(c->tower))
        scene->next_position += (int32_t)MAX(size.width, size.height) + (style == STYLE_CANVAS);
    if (style == STYLE_CANVAS) c->canvas_end = scene->count;
    if (framed) compose_token(c, m->close);
}

void compose_sound(Composer *c, Picture *picture) {
    const Tower *tower = &c->vision->optics.outlines[SENSE_HEARING];
    const Markers *m = &c->vision->markers[SENSE_HEARING];
    Sound sound = picture->clip->sound;
    if (!tower->joins_pieces || picture->first_frame == 0) compose_token(c, m->open);
    picture->tokens = tower_sound_tokens(tower, sound_padded_count(sound_piece(sound, picture->first_frame)));
    picture->begin = (uint32_t)c->scene->count;
    for (int32_t row = 0; row < (int32_t)picture->tokens; row++) {
        int32_t at = c->scene->next_position++;
        compose_cell(c, (Cell){m->own, row, {{at, at, at}}});
    }
    picture->end = (uint32_t)c->scene->count;
    if (!tower->joins_pieces || picture->first_frame + 1 == sound_pieces(sound)) compose_token(c, m->close);
}

/* Line breaks directly after a canvas count as part of it. */
void compose_prompt_token(Composer *c, int32_t token) {
    const Scene *scene = c->scene;
    if (!c->canvas_end || c->canvas_end != scene->count || token != c->vision->markers[SENSE_SIGHT].newline) {
        compose_token(c, token);
        return;
    }
    int32_t at = scene->cells[c->canvas_end++ - 1].position.axis[0];
    compose_cell(c, (Cell){token, NO_ROW, {{at, at, at}}});
}
