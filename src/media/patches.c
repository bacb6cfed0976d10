/* A view's pixels as the rows that a tower reads, in the order that models/towers/tower.h gives. */
#include <math.h>

#include "base/parallel.h"
#include "base/size.h"
#include "media/cut.h"

enum { JOB_PATCHES = 256, MOST_THREADS = 8 };

Extent view_patch_grid(const View *view) {
    Extent pixels = view->number ? view->cut->slice : view->cut->whole;
    return (Extent){pixels.width / view->tower->patch_side, pixels.height / view->tower->patch_side};
}

uint32_t view_patches(const View *view) {
    Extent grid = view_patch_grid(view);
    return grid.width * grid.height;
}

static Position *place_token(uint32_t y, uint32_t x, uint32_t side, Position *next) {
    for (uint32_t patch = 0; patch < side * side; patch++) {
        uint32_t row = 0, column = 0, base = side % 2 ? side : 2;
        for (uint32_t step = 1, rest = patch; step < side; step *= base, rest /= base * base) {
            column += rest % base * step;
            row += rest / base % base * step;
        }
        *next++ = (Position){{0, (int32_t)(y * side + row), (int32_t)(x * side + column)}};
    }
    return next;
}

uint32_t view_place_patches(const View *view, Position *positions, StepSequence *windows) {
    const Tower *t = view->tower;
    bool by_patch = t->style == STYLE_CENTRED;
    Extent tokens = by_patch ? view_patch_grid(view) : cut_view_tokens(t, view->cut, view->number);
    uint32_t side = t->window_side ? t->window_side : MAX(tokens.width, tokens.height), count = 0;
    Position *next = positions;
    for (uint32_t top = 0; top < tokens.height; top += side) {
        for (uint32_t left = 0; left < tokens.width; left += side) {
            uint32_t first = (uint32_t)(next - positions);
            for (uint32_t y = top; y < MIN(top + side, tokens.height); y++)
                for (uint32_t x = left; x < MIN(left + side, tokens.width); x++)
                    next = place_token(y, x, by_patch ? 1 : t->token_side, next);
            windows[count++] = (StepSequence){first, (uint32_t)(next - positions) - first};
        }
    }
    for (uint32_t i = 0; i < t->registers; i++) next[i] = (Position){{(int32_t)i}};
    windows[count - 1].rows += t->registers;
    return count;
}

/* Along one axis: the first of the two places that a patch lies between, and how much it takes of each. */
typedef struct Blend {
    uint32_t place;
    float shares[2];
} Blend;

static Blend blend_at(const Tower *t, uint32_t patch, uint32_t patches, uint32_t longer) {
    uint32_t nearest = patch * t->place_side / patches;
    float last = (float)(t->place_side - 1), at = (float)nearest;
    if (t->stretch == STRETCH_CORNERS) at = (float)patch * last / (float)MAX(patches - 1, 1);
    if (t->stretch >= STRETCH_FADING)
        at = ((float)patch + 0.5f) * (last + 1) / (float)(t->stretch == STRETCH_SQUARE ? longer : patches) -
             0.5f;
    if (t->stretch == STRETCH_SQUARE) at = fminf(fmaxf(at, 0), last);
    float before = fminf(fmaxf(floorf(at), 0), last - 1);
    return (Blend){(uint32_t)before,
                   {fmaxf(1 - fabsf(at - before), 0), fmaxf(1 - fabsf(at - before - 1), 0)}};
}

typedef struct Writer {
    const View *view;
    const Position *positions;
    float *rows;
    int32_t *tokens;
    float levels[3][256];
} Writer;

static void write_pixels(const Writer *w, Position at, float *row) {
    const View *view = w->view;
    const Tower *t = view->tower;
    size_t side = t->patch_side, left = at.axis[2] * side, top = at.axis[1] * side;
    if (view->number) {
        left += (size_t)((view->number - 1) % view->cut->grid.width) * view->cut->slice.width;
        top += (size_t)((view->number - 1) / view->cut->grid.width) * view->cut->slice.height;
    }
    for (size_t frame = 0; frame < t->frames; frame++) {
        const Image *image = view->number ? &view->frames[frame]->sliced : &view->frames[frame]->whole;
        for (size_t colour = 0, step = t->order == BY_PIXEL ? 3 : 1; colour < 3; colour++) {
            size_t plane = t->order == BY_COLOUR_THEN_FRAME ? colour * t->frames + frame : frame * 3 + colour;
            float *next = row + (t->order == BY_PIXEL ? colour : plane * side * side);
            for (size_t y = top; y < top + side; y++) {
                const uint8_t *pixels = image->rgb + (y * image->width + left) * 3 + colour;
                for (size_t x = 0; x < side; x++, next += step) *next = w->levels[colour][pixels[3 * x]];
            }
        }
    }
}

static bool write_job(void *context, size_t job, uint32_t worker, Error *error) {
    (void)worker, (void)error;
    const Writer *w = context;
    const Tower *t = w->view->tower;
    Extent grid = view_patch_grid(w->view);
    for (size_t patch = job * JOB_PATCHES; patch < MIN((job + 1) * JOB_PATCHES, view_patches(w->view));
         patch++) {
        Position at = w->positions[patch];
        float *row = w->rows + patch * tower_patch_row(t);
        write_pixels(w, at, row);
        if (t->registers) row[tower_patch_row(t) - 1] = 0;
        if (!t->place_side) continue;
        Blend down = blend_at(t, at.axis[1], grid.height, MAX(grid.width, grid.height));
        Blend across = blend_at(t, at.axis[2], grid.width, MAX(grid.width, grid.height));
        w->tokens[patch] = (int32_t)(down.place * t->place_side + across.place);
        for (size_t i = 0; i < CORNERS; i++)
            row[tower_patch_values(t) + i] = down.shares[i / 2] * across.shares[i % 2];
    }
    return true;
}

bool view_write_patches(const View *view, const Position *positions, uint32_t threads, float *rows,
                        int32_t *tokens, Error *error) {
    const Tower *t = view->tower;
    Writer w = {view, positions, rows, tokens};
    for (size_t colour = 0; colour < 3; colour++)
        for (int i = 0; i < 256; i++)
            w.levels[colour][i] =
                ((float)(i / 255.0) - view->processing->mean[colour]) / view->processing->deviation[colour];
    size_t patches = view_patches(view), width = tower_patch_row(t);
    for (size_t row = patches; row < patches + t->registers; row++) {
        memset(rows + row * width, 0, width * sizeof *rows);
        rows[(row + 1) * width - 1] = 1;
        tokens[row] = 0;
    }
    return parallel_for(MIN(threads, MOST_THREADS), ceil_div(patches, JOB_PATCHES), write_job, &w, error);
}
