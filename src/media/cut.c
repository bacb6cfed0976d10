/* Sizes must equal the processors' to the pixel, so the arithmetic is in doubles, with ties going to even. */
#include "media/cut.h"

#include <math.h>

#include "base/size.h"

static uint32_t nearest_multiple(double length, uint32_t unit) {
    return (uint32_t)nearbyint(length / unit) * unit;
}

/* Squeezes a view that is too thin to keep both its shape and the limit. */
static Extent limit_patches(const Tower *t, Extent view) {
    uint32_t unit = tower_token_pixels(t), most = t->most_patches / (t->token_side * t->token_side);
    uint32_t *longer = view.width > view.height ? &view.width : &view.height;
    uint32_t *shorter = view.width > view.height ? &view.height : &view.width;
    *shorter = MIN(*shorter / unit, most) * unit;
    *longer = MIN(*longer / unit, most / MAX(*shorter / unit, 1)) * unit;
    return view;
}

/* The image's own size in whole tokens, unless that has too many pixels or too few. */
static Extent grid_view(const Tower *t, Extent size, uint32_t frames) {
    uint32_t unit = tower_token_pixels(t);
    double width = size.width, height = size.height, count = MAX(frames, 1);
    PixelRange range = frames ? t->video.pixels : t->image.pixels;
    double most = fmin((double)range.most, count * t->most_tokens * unit * unit);
    double least = fmin((double)range.least, most);
    if (frames && fmin(width, height) < unit) {
        double growth = unit / fmin(width, height);
        width = trunc(width * growth);
        height = trunc(height * growth);
    }
    Extent view = {nearest_multiple(width, unit), nearest_multiple(height, unit)};
    double pixels = (double)view.width * view.height * (frames > 1 ? nearest_multiple(frames, t->frames) : 1);
    if (pixels > most) {
        double excess = sqrt(count * height * width / most);
        view.width = (uint32_t)fmax(floor(width / excess / unit), 1) * unit;
        view.height = (uint32_t)fmax(floor(height / excess / unit), 1) * unit;
    } else if (pixels < least) {
        double lack = sqrt(least / (count * height * width));
        view.width = (uint32_t)fmin(ceil(width * lack / unit), t->most_tokens) * unit;
        view.height = (uint32_t)fmin(ceil(height * lack / unit), t->most_tokens) * unit;
    }
    return limit_patches(t, view);
}

/* The count is within one of the image's area in slices, and the shape is the nearest to the image's. */
static Extent slice_grid(const Tower *t, const Processing *p, Extent size) {
    uint32_t side_tokens = MAX(p->slice_side / tower_token_pixels(t), 1);
    uint32_t affordable = MAX(t->most_tokens / (side_tokens * side_tokens), 1) - 1;
    uint32_t most = MIN(p->most_slices, affordable);
    uint64_t area = ceil_div((uint64_t)size.width * size.height, (uint64_t)p->slice_side * p->slice_side);
    uint32_t ideal = (uint32_t)MIN(area, most);
    double shape = log((double)size.width / size.height), least_miss = INFINITY;
    Extent best = {0};
    if (ideal < 2) return best;
    for (uint32_t count = MAX(ideal - 1, 2); count <= MIN(ideal + 1, most); count++) {
        for (uint32_t columns = 1; columns <= count; columns++) {
            uint32_t rows = count / columns;
            double miss = count % columns ? INFINITY : fabs(shape - log((double)columns / rows));
            bool wins_tie = t->style == STYLE_CANVAS && miss == least_miss && rows > best.height;
            if (miss < least_miss || wins_tie) best = (Extent){columns, rows}, least_miss = miss;
        }
    }
    return best;
}

static uint32_t at_least_one(double length, uint32_t unit) {
    return MAX(nearest_multiple(length, unit), unit);
}

/* About a slice's area, in the shape of `size`. The unit is the same whether there is one merge or two. */
static Extent slice_view(const Tower *t, const Processing *p, Extent size) {
    uint32_t unit = 4 * t->patch_side;
    double shape = (double)size.width / size.height, height = trunc(p->slice_side / sqrt(shape));
    return limit_patches(t, (Extent){at_least_one(trunc(height * shape), unit), at_least_one(height, unit)});
}

/* The rest give a size in tokens. */
static Extent filled_size(const Tower *t, const Processing *p, Extent size) {
    uint32_t unit = tower_token_pixels(t), most = (uint32_t)(p->pixels.most / unit / unit);
    double factor = sqrt((double)p->pixels.most / ((double)size.width * size.height));
    Extent tokens = {(uint32_t)(factor * size.width / unit), (uint32_t)(factor * size.height / unit)};
    if (tokens.height == 0) return (Extent){MIN(size.width / size.height, most), 1};
    return tokens.width ? tokens : (Extent){1, MIN(size.height / size.width, most)};
}

static Extent boxed_size(const Tower *t, Extent size) {
    uint32_t unit = tower_token_pixels(t),
             side = MIN(t->image.slice_side, (uint32_t)sqrt(t->most_tokens) * unit);
    double excess = fmax((double)MAX(size.width, size.height) / side, 1);
    return (Extent){(uint32_t)ceil(floor(size.width / excess) / unit),
                    (uint32_t)ceil(floor(size.height / excess) / unit)};
}

/* Of two shapes that are equally near, it takes the larger. */
static Extent nearest_size(const Tower *t, Extent size) {
    double width = (double)size.width / tower_token_pixels(t),
           height = (double)size.height / tower_token_pixels(t);
    double shape = width / height, least_miss = INFINITY;
    if (width * height > t->most_tokens) height = sqrt(t->most_tokens / shape), width = height * shape;
    Extent best = {(uint32_t)nearbyint(width), (uint32_t)nearbyint(height)};
    for (int i = 0; i < 4; i++) {
        double across = i % 2 ? ceil(width) : floor(width), down = i / 2 ? ceil(height) : floor(height);
        if (across * down < 1 || across * down > t->most_tokens) continue;
        double miss = fabs(down / across - (double)size.height / size.width);
        if (miss <= least_miss) best = (Extent){(uint32_t)across, (uint32_t)down}, least_miss = miss;
    }
    return best;
}

/* An odd side grows if there is room, and otherwise shrinks. */
static double made_even(double side, double other, double most) {
    return fmod(side, 2) == 0 ? side : (side + 1) * other <= most ? side + 1 : fmax(side - 1, 2);
}

static Extent counted_size(const Tower *t, Extent size) {
    double patch = t->patch_side, least = (double)t->image.pixels.least / patch / patch,
           most = (double)t->image.pixels.most / patch / patch;
    double width = nearbyint(size.width / patch + 0.5), height = nearbyint(size.height / patch + 0.5);
    double factor = fmin(sqrt(most / (width * height)), 1);
    width = fmax(floor(factor * width), 1), height = fmax(floor(factor * height), 1);
    if (most > least && width * height < least) {
        factor = sqrt(least / (width * height));
        width = ceil(factor * width), height = ceil(factor * height);
    }
    height = made_even(height, width, most);
    return (Extent){(uint32_t)made_even(width, height, most) / 2, (uint32_t)height / 2};
}

static Cut whole_tokens(const Tower *t, Extent tokens) {
    uint32_t unit = tower_token_pixels(t);
    return (Cut){limit_patches(t, (Extent){MAX(tokens.width, 1) * unit, MAX(tokens.height, 1) * unit})};
}

static uint64_t tokens_over(Extent size, uint32_t unit) {
    return ceil_div(size.width, unit) * ceil_div(size.height, unit);
}

static Extent at_height(Extent size, uint32_t height) {
    return (Extent){(uint32_t)MAX((uint64_t)size.width * height / size.height, 1), height};
}

static Cut padded_cut(const Tower *t, Extent size) {
    uint32_t unit = tower_token_pixels(t);
    double lack = (double)t->image.pixels.least / ((double)size.width * size.height);
    Extent held = size;
    if (tokens_over(size, unit) * unit * unit < t->image.pixels.least)
        held = (Extent){(uint32_t)ceil(size.width * sqrt(lack)), (uint32_t)ceil(size.height * sqrt(lack))};
    if (tokens_over(held, unit) > t->most_tokens) {
        uint32_t height = size.height;
        while (height && tokens_over(at_height(size, height), unit) > t->most_tokens) height--;
        held = height ? at_height(size, height) : (Extent){1, 1};
    }
    Cut cut = {{(uint32_t)round_up(held.width, unit), (uint32_t)round_up(held.height, unit)}};
    double scale = fmin((double)cut.whole.width / size.width, (double)cut.whole.height / size.height);
    if (lack <= 1) scale = fmin(scale, 1);
    cut.inset = (Extent){(uint32_t)fmin(fmax(size.width * scale, 1), cut.whole.width),
                         (uint32_t)fmin(fmax(size.height * scale, 1), cut.whole.height)};
    return cut;
}

/* The most patches in this shape whose tokens fit, with one more for each line and two for the ends. */
static Extent delimited_view(const Tower *t, double width, double height) {
    uint32_t unit = tower_token_pixels(t), room = t->most_tokens - 2;
    double shape = height / width, across = sqrt(room / shape + 0.25) - 0.5, down = across * shape;
    if (across < 1) return (Extent){unit, room / 2 * unit};
    if (down < 1) return (Extent){(room - 1) * unit, unit};
    double scale = fmin(floor(across) * unit / width, floor(down) * unit / height);
    return (Extent){(uint32_t)fmax(floor(width * scale / t->patch_side), 1) * t->patch_side,
                    (uint32_t)fmax(floor(height * scale / t->patch_side), 1) * t->patch_side};
}

static Cut centred_cut(const Tower *t, Extent size) {
    double widest = t->image.widest * (double)size.height, width = size.width, height = size.height;
    bool squeezed = widest > 0 && width >= widest;
    if (squeezed) width = fmax(trunc(widest), 1);
    double lack = sqrt((double)t->image.pixels.least / (width * height));
    if (lack > 1) width = trunc(width * lack), height = trunc(height * lack);
    Cut cut = {{(uint32_t)round_up((uint64_t)width, t->patch_side),
                (uint32_t)round_up((uint64_t)height, t->patch_side)}};
    Extent tokens = cut_view_tokens(t, &cut, 0);
    if ((uint64_t)tokens.height * (tokens.width + 1) + 2 > t->most_tokens)
        cut.whole = delimited_view(t, width, height);
    if (squeezed) return cut;
    double shape = (double)size.width / size.height, whole_shape = (double)cut.whole.width / cut.whole.height;
    cut.inset = cut.whole;
    if (shape > whole_shape)
        cut.inset.height = at_least_one((double)size.height / size.width * cut.whole.width, 1);
    if (shape < whole_shape) cut.inset.width = at_least_one(shape * cut.whole.height, 1);
    return cut;
}

Cut cut_choose(const Tower *t, Extent size, uint32_t frames) {
    const Processing *p = frames ? &t->video : &t->image;
    switch (t->style) {
    case STYLE_GRID: return (Cut){grid_view(t, size, frames)};
    case STYLE_FILLED: return whole_tokens(t, filled_size(t, p, size));
    case STYLE_BOXED: return whole_tokens(t, boxed_size(t, size));
    case STYLE_NEAREST: return whole_tokens(t, nearest_size(t, size));
    case STYLE_COUNTED: return whole_tokens(t, counted_size(t, size));
    case STYLE_PADDED: return padded_cut(t, size);
    case STYLE_CENTRED: return centred_cut(t, size);
    case STYLE_SLICES:
    case STYLE_CANVAS: break;
    }
    Cut cut = {slice_view(t, p, size), .grid = slice_grid(t, p, size)};
    if (cut.grid.width && cut.grid.height)
        cut.slice = slice_view(t, p,
                               (Extent){at_least_one(size.width, cut.grid.width) / cut.grid.width,
                                        at_least_one(size.height, cut.grid.height) / cut.grid.height});
    return cut;
}

Extent cut_view_tokens(const Tower *tower, const Cut *cut, uint32_t view) {
    Extent pixels = view ? cut->slice : cut->whole;
    uint32_t unit = tower_token_pixels(tower);
    return (Extent){(uint32_t)ceil_div(pixels.width, unit), (uint32_t)ceil_div(pixels.height, unit)};
}

static Extent sliced_size(const Cut *cut) {
    return (Extent){cut->slice.width * cut->grid.width, cut->slice.height * cut->grid.height};
}

uint64_t frame_bytes(const Cut *cut, Extent size) {
    Extent whole = cut->whole, sliced = sliced_size(cut);
    uint64_t between = (uint64_t)MAX(whole.width, sliced.width) * size.height +
                       (uint64_t)cut->inset.width * cut->inset.height;
    return 3 * ((uint64_t)whole.width * whole.height + (uint64_t)sliced.width * sliced.height + between);
}

static bool resize_and_pad(const Image *image, const Cut *cut, Filter filter, bool centred, Image *out,
                           Error *error) {
    enum { GREY = 127 };
    Image inset = {0};
    size_t left = centred ? nearest_multiple((cut->whole.width - cut->inset.width) / 2.0, 1) : 0;
    size_t top = centred ? nearest_multiple((cut->whole.height - cut->inset.height) / 2.0, 1) : 0;
    size_t from = (size_t)3 * cut->inset.width, to = (size_t)3 * cut->whole.width;
    bool ok = image_resize(image, cut->inset.width, cut->inset.height, filter, &inset, error) &&
              image_open(out, cut->whole.width, cut->whole.height, error);
    if (ok) memset(out->rgb, centred ? GREY : 0, to * cut->whole.height);
    for (size_t row = 0; ok && row < cut->inset.height; row++)
        memcpy(out->rgb + (top + row) * to + 3 * left, inset.rgb + row * from, from);
    image_free(&inset);
    return ok;
}

bool frame_open(const Tower *tower, const Image *image, const Cut *cut, Frame *frame, Error *error) {
    Filter filter = tower->lanczos ? FILTER_LANCZOS : FILTER_CUBIC;
    Extent sliced = sliced_size(cut);
    *frame = (Frame){0};
    if (cut->inset.width)
        return resize_and_pad(image, cut, filter, tower->style == STYLE_CENTRED, &frame->whole, error);
    return image_resize(image, cut->whole.width, cut->whole.height, filter, &frame->whole, error) &&
           (!sliced.width || image_resize(image, sliced.width, sliced.height, filter, &frame->sliced, error));
}

void frame_free(Frame *frame) {
    image_free(&frame->whole);
    image_free(&frame->sliced);
}
