/* The logarithm of a sound's spectrum, in triangular bins that are evenly spread on a mel scale. */
#include <complex.h>
#include <math.h>

#include "base/size.h"
#include "media/sound.h"

typedef struct Analyser {
    const Listening *how;
    double *window, *edges, *strengths; /* [frame_samples], [bins + 2] in hertz, [fourier_size / 2 + 1] */
    double complex *turns, *spectrum;   /* [fourier_size] each */
} Analyser;

/* Slaney's scale is straight up to 1,000 Hz, which is 15. */
static double to_mel(double hertz, bool slaney) {
    if (!slaney) return 2595 * log10(1 + hertz / 700);
    return hertz < 1000 ? hertz * 0.015 : 15 + log(hertz / 1000) * 27 / log(6.4);
}

static double to_hertz(double mel, bool slaney) {
    if (!slaney) return 700 * (pow(10, mel / 2595) - 1);
    return mel < 15 ? mel / 0.015 : 1000 * exp((mel - 15) * log(6.4) / 27);
}

static bool analyser_open(Analyser *a, const Listening *l, Arena *arena) {
    *a = (Analyser){l,
                    ARENA_NEW(arena, double, l->frame_samples),
                    ARENA_NEW(arena, double, l->bins + 2),
                    ARENA_NEW(arena, double, l->fourier_size),
                    ARENA_NEW(arena, double complex, l->fourier_size),
                    ARENA_NEW(arena, double complex, l->fourier_size)};
    if (!a->window || !a->edges || !a->strengths || !a->turns || !a->spectrum) return false;
    for (uint32_t i = 0; i < l->frame_samples; i++)
        a->window[i] = 0.5 - 0.5 * cos(2 * M_PI * i / MAX(l->frame_samples - l->like_nemo, 1));
    for (uint32_t i = 0; i < l->fourier_size; i++) a->turns[i] = cexp(-2 * M_PI * I * i / l->fourier_size);
    double low = to_mel(l->lowest, l->like_nemo), high = to_mel(l->highest, l->like_nemo);
    for (uint32_t i = 0; i < l->bins + 2; i++)
        a->edges[i] = to_hertz(low + (high - low) * i / (l->bins + 1), l->like_nemo);
    return true;
}

static double sample_at(Sound piece, int64_t at, double emphasis) {
    if (at < 0 || (size_t)at >= piece.count) return 0;
    return piece.samples[at] - (at ? emphasis * piece.samples[at - 1] : 0);
}

static size_t reversed(size_t index, size_t size) {
    size_t result = 0;
    for (; size > 1; size /= 2, index /= 2) result = 2 * result + index % 2;
    return result;
}

static void transform(const Analyser *a, Sound piece, int64_t start) {
    size_t size = a->how->fourier_size;
    double complex *x = a->spectrum;
    for (size_t i = 0; i < size; i++)
        x[reversed(i, size)] = i < a->how->frame_samples
                                   ? a->window[i] * sample_at(piece, start + (int64_t)i, a->how->emphasis)
                                   : 0;
    for (size_t half = 1; half < size; half *= 2) {
        for (size_t run = 0; run < size; run += 2 * half) {
            for (size_t i = run; i < run + half; i++) {
                double complex turned = x[i + half] * a->turns[(i - run) * (size / half / 2)];
                x[i + half] = x[i] - turned;
                x[i] += turned;
            }
        }
    }
    for (size_t i = 0; i <= size / 2; i++) {
        double power = creal(x[i]) * creal(x[i]) + cimag(x[i]) * cimag(x[i]);
        a->strengths[i] = a->how->like_nemo ? power : sqrt(power);
    }
}

static float weigh_bin(const Analyser *a, const double edges[3]) {
    double step = (double)SOUND_RATE / a->how->fourier_size, sum = 0;
    for (uint32_t i = (uint32_t)ceil(edges[0] / step); i * step < edges[2] && i <= a->how->fourier_size / 2;
         i++)
        sum += a->strengths[i] * fmin((i * step - edges[0]) / (edges[1] - edges[0]),
                                      (edges[2] - i * step) / (edges[2] - edges[1]));
    return (float)log((a->how->like_nemo ? sum * 2 / (edges[2] - edges[0]) : sum) + a->how->floor);
}

static void standardise(float *column, size_t frames, size_t stride) {
    double mean = 0, squares = 0;
    for (size_t t = 0; t < frames; t++) mean += column[t * stride] / (double)frames;
    for (size_t t = 0; t < frames; t++) squares += (column[t * stride] - mean) * (column[t * stride] - mean);
    double deviation = sqrt(squares / (double)MAX(frames - 1, 1)) + 1e-5;
    for (size_t t = 0; t < frames; t++) column[t * stride] = (float)((column[t * stride] - mean) / deviation);
}

bool sound_write_features(Sound piece, const Listening *listening, uint32_t frames, float *rows,
                          Error *error) {
    size_t bins = listening->bins;
    if (!bins) {
        for (int64_t i = 0; i < (int64_t)frames * listening->frame_samples; i++)
            rows[i] = (float)sample_at(piece, i, 0);
        return true;
    }
    Arena arena = {0};
    Analyser a;
    bool ok = analyser_open(&a, listening, &arena);
    for (size_t t = 0; ok && t < frames; t++) {
        transform(&a, piece, (int64_t)t * listening->hop - listening->lead);
        for (size_t bin = 0; bin < bins; bin++) rows[t * bins + bin] = weigh_bin(&a, a.edges + bin);
    }
    for (size_t bin = 0; ok && listening->like_nemo && bin < bins; bin++)
        standardise(rows + bin, frames, bins);
    arena_free(&arena);
    return ok || fail_memory(error);
}
