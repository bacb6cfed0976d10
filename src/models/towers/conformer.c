/* What the towers for sound share: their features, the convolutions that shorten them, and positions. */
#include <math.h>

#include "base/size.h"
#include "models/towers/parts.h"

enum { MOST_BINS = 1024, MOST_FRAME_SAMPLES = 4096, LEAST_HOP = 16 };

/* Settings that would change the features, at the values that leave them alone. */
static void check_plain(Mason *m) {
    static const struct {
        const char *name;
        double value;
    } plain[] = {{"sampling_rate", SOUND_RATE}, {"dither", 0},         {"input_scale_factor", 1},
                 {"per_bin_mean", 0},           {"per_bin_stddev", 0}, {"fft_overdrive", 0}};
    for (size_t i = 0; i < COUNT_OF(plain); i++) {
        const Json *value = json_get(m->sound_processor, plain[i].name);
        if (json_is(value, JSON_ARRAY) || json_bool(value, false) ||
            json_number(value, plain[i].value) != plain[i].value)
            builder_fail(&m->loader.builder, ERROR_UNSUPPORTED, "Weir lacks its feature extractor's %s",
                         plain[i].name);
    }
}

void read_listening(Mason *m, Listening usual) {
    const Json *p = m->sound_processor;
    Listening *l = &m->tower->listening;
    check_plain(m);
    *l = usual;
    const Json *frame = json_get(p, usual.like_nemo ? "win_length" : "frame_length");
    l->frame_samples =
        (uint32_t)processor_size(m, frame, "frame length", usual.frame_samples, MOST_FRAME_SAMPLES);
    l->hop =
        (uint32_t)processor_size(m, json_get(p, "hop_length"), "hop_length", usual.hop, MOST_FRAME_SAMPLES);
    l->bins = setting_size(
        &m->loader, (Key){"num_mel_bins", "num_mel_bins"},
        (uint32_t)processor_size(m, json_get(p, "feature_size"), "feature_size", usual.bins, MOST_BINS));
    for (l->fourier_size = 2; l->fourier_size < l->frame_samples;) l->fourier_size *= 2;
    l->lead = l->frame_samples / 2;
    l->trail = usual.like_nemo ? l->hop : l->frame_samples + 1 - l->lead;
    l->lowest = (float)json_number(json_get(p, "min_frequency"), 0);
    l->highest = (float)json_number(json_get(p, "max_frequency"), SOUND_RATE / 2.0);
    l->floor = (float)json_number(json_get(p, "mel_floor"), usual.floor);
    if (l->bins > MOST_BINS || l->hop < LEAST_HOP ||
        !(l->lowest >= 0 && l->lowest < l->highest && l->floor > 0) ||
        json_number(json_get(p, "n_fft"), l->fourier_size) != l->fourier_size ||
        (float)json_number(json_get(p, "preemphasis"), usual.emphasis) != usual.emphasis)
        builder_fail(&m->loader.builder, ERROR_UNSUPPORTED, "Weir lacks its feature extractor's settings");
}

ValueId convolve_grid(Mason *m, Module module, uint32_t inputs, uint32_t outputs) {
    Stage how = {.gathers = GATHER_NEIGHBOURS, .by_channel = true, .span = 1};
    ValueId x = stage_begin(m, how, NEIGHBOURS * inputs);
    return through_kernel(m, x, module, outputs);
}

ValueId through_kernel(Mason *m, ValueId x, Module module, uint32_t outputs) {
    Matrix matrix = module_matrix(m, module, ".weight", width_of(m, x), outputs);
    const float *bias = module_tensor(m, module, ".bias") ? module_floats(m, module, ".bias", outputs) : NULL;
    return op_project(&m->loader.builder, x, matrix, bias);
}

void project_lines(Mason *m, Module module, uint32_t channels, bool by_channel) {
    const Tower *t = m->tower;
    Grid grid = tower_sound_grid(t, PIECE_SAMPLES);
    for (uint32_t i = 0; i < t->stage_count; i++) grid = stage_output(&t->stages[i], grid);
    Stage how = {.gathers = GATHER_LINES, .by_channel = by_channel, .span = 1};
    stage_end(m, through(m, stage_begin(m, how, size_product(&m->loader, grid.across, channels)), module,
                         t->width));
}

/* Turning (0, 1) backwards gives the sine and the cosine. */
ValueId sinusoids(Mason *m, ValueId x, float steps, float sign, bool adjacent) {
    Builder *b = &m->loader.builder;
    uint32_t width = width_of(m, x), pairs = width / 2;
    float *start = builder_alloc(b, width, sizeof *start),
          *frequency = builder_alloc(b, pairs, sizeof *frequency);
    for (uint32_t i = 0; start && frequency && i < pairs; i++) {
        start[adjacent ? 2 * i + 1 : pairs + i] = 1;
        frequency[i] = -sign * powf(10000, -(float)i / steps);
    }
    return op_rope(b, op_scale(b, x, (ScaleOp){0, .bias = start}),
                   (RopeOp){width, pairs, adjacent, 1, frequency, builder_alloc(b, pairs, 1)});
}

ValueId convolve_time(Mason *m, ValueId x, Module module, bool centred) {
    Builder *b = &m->loader.builder;
    uint32_t width = width_of(m, x), taps = MAX(module_values(m, module, ".weight") / width, 1);
    const float *stored = module_floats(m, module, ".weight", width * taps);
    float *weight = builder_alloc(b, (size_t)width * taps, sizeof *weight);
    for (size_t i = 0; stored && weight && i < (size_t)width * taps; i++)
        weight[(taps - 1 - i % taps) * width + i / taps] = stored[i];
    return op_blend(b, x, 0, (BlendOp){taps, weight, centred ? taps / 2 : 0});
}

ValueId gate_halves(Mason *m, ValueId x) {
    Builder *b = &m->loader.builder;
    uint32_t half = width_of(m, x) / 2;
    ValueId first = op_slice(b, x, 0, half);
    return op_gate(b, first, op_slice(b, x, half, half), ACTIVATION_SIGMOID);
}
