/* A view's pixels as the rows that a tower reads, in the order that models/vision/tower.h gives. */
#include "base/size.h"
#include "media/cut.h"

static Extent patch_grid(const View *view) {
    Extent tokens = cut_view_tokens(view->tower, view->cut, view->number);
    return (Extent){tokens.width * view->tower->token_side, tokens.height * view->tower->token_side};
}

uint32_t view_patches(const View *view) {
    Extent grid = patch_grid(view);
    return grid.width * grid.height;
}

static Position position_of(uint32_t patch, uint32_t token_side, uint32_t tokens_across) {
    uint32_t row = 0, column = 0;
    for (uint32_t side = 1; side < token_side; side *= 2, patch /= 4) {
        column += (patch & 1) * side;
        row += (patch >> 1 & 1) * side;
    }
    return (Position){{0, (int32_t)(patch / tokens_across * token_side + row),
                       (int32_t)(patch % tokens_across * token_side + column)}};
}

void view_write_patches(const View *view, float *values, Position *positions) {
    const Tower *t = view->tower;
    const Cut *cut = view->cut;
    float levels[3][256];
    for (size_t colour = 0; colour < 3; colour++)
        for (int i = 0; i < 256; i++)
            levels[colour][i] =
                ((float)(i / 255.0) - view->processing->mean[colour]) / view->processing->deviation[colour];
    size_t side = t->patch_side, left = 0, top = 0;
    if (view->number) {
        left = (size_t)((view->number - 1) % cut->grid.width) * cut->slice.width;
        top = (size_t)((view->number - 1) / cut->grid.width) * cut->slice.height;
    }
    uint32_t tokens_across = cut_view_tokens(t, cut, view->number).width;
    for (uint32_t patch = 0, count = view_patches(view); patch < count; patch++) {
        Position at = positions[patch] = position_of(patch, t->token_side, tokens_across);
        for (uint32_t plane = 0; plane < 3 * t->frames; plane++) {
            const Frame *frame = view->frames[plane % t->frames];
            const Image *image = view->number ? &frame->sliced : &frame->whole;
            size_t colour = plane / t->frames;
            for (size_t y = top + at.axis[1] * side, end = y + side; y < end; y++) {
                const uint8_t *pixels = image->rgb + (y * image->width + left + at.axis[2] * side) * 3;
                for (size_t x = 0; x < side; x++) *values++ = levels[colour][pixels[3 * x + colour]];
            }
        }
    }
}

/* Along one axis: the two places that a patch lies between, and how much it takes of each. */
typedef struct Blend {
    size_t places[2];
    float shares[2];
} Blend;

static Blend blend_at(const Tower *t, uint32_t patch, uint32_t patches) {
    uint32_t last = t->place_side - 1;
    if (!t->blends_places) return (Blend){{(size_t)patch * t->place_side / patches}, {1}};
    float at = (float)patch * (float)last / (float)MAX(patches - 1, 1);
    uint32_t before = MIN((uint32_t)at, last);
    return (Blend){{before, MIN(before + 1, last)}, {1 - (at - (float)before), at - (float)before}};
}

void view_add_places(const View *view, const Position *positions, float *rows) {
    const Tower *t = view->tower;
    Extent grid = patch_grid(view);
    for (uint32_t patch = 0; patch < grid.width * grid.height; patch++, rows += t->width) {
        Blend down = blend_at(t, positions[patch].axis[1], grid.height);
        Blend across = blend_at(t, positions[patch].axis[2], grid.width);
        for (int corner = 0; corner < 4; corner++) {
            float share = down.shares[corner / 2] * across.shares[corner % 2];
            const float *place =
                t->places + (down.places[corner / 2] * t->place_side + across.places[corner % 2]) * t->width;
            for (uint32_t i = 0; share != 0 && i < t->width; i++) rows[i] += share * place[i];
        }
    }
}
