/* A new sample lies at one of a few places between two old ones, and each place has a filter of its own. */
#include <math.h>

#include "base/size.h"
#include "media/sound.h"

enum { CROSSINGS = 64 /* on each side */, MOST_PLACES = 1024 };

static const double CUTOFF = 0.95, KAISER_BETA = 9;

static double bessel(double x) {
    double sum = 1, term = 1;
    for (int k = 1; term > 1e-12 * sum; k++) sum += term *= x * x / (4.0 * k * k);
    return sum;
}

/* `band` is the cutoff as a share of the old band. */
static float tap(double distance, double band) {
    double x = distance * band, edge = x / CROSSINGS;
    if (fabs(edge) >= 1) return 0;
    double sinc = x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
    return (float)(band * sinc * bessel(KAISER_BETA * sqrt(1 - edge * edge)) / bessel(KAISER_BETA));
}

static uint32_t common_divisor(uint32_t a, uint32_t b) {
    return b ? common_divisor(b, a % b) : a;
}

bool sound_resample(Sound from, uint32_t rate, Sound *to, Error *error) {
    double band = CUTOFF * fmin(1, (double)SOUND_RATE / rate);
    size_t places = SOUND_RATE / common_divisor(rate, SOUND_RATE);
    if (places < 1 || places > MOST_PLACES) places = MOST_PLACES;
    size_t reach = (size_t)ceil(CROSSINGS / band), taps = 2 * reach + 1;
    float *filters = mem_alloc(places * taps, sizeof *filters);
    to->count = ceil_div((uint64_t)from.count * SOUND_RATE, rate);
    to->samples = filters ? mem_alloc(to->count, sizeof *to->samples) : NULL;
    for (size_t place = 0; to->samples && place < places; place++)
        for (size_t i = 0; i < taps; i++)
            filters[place * taps + i] = tap((double)i - (double)reach - (double)place / (double)places, band);
    for (size_t i = 0; to->samples && i < to->count; i++) {
        uint64_t at = ((uint64_t)i * rate * places + SOUND_RATE / 2) / SOUND_RATE, centre = at / places;
        const float *filter = filters + at % places * taps;
        double sum = 0;
        for (uint64_t k = MAX(centre, reach) - reach; k < MIN(centre + reach + 1, from.count); k++)
            sum += filter[k + reach - centre] * from.samples[k];
        to->samples[i] = (float)sum;
    }
    mem_free(filters);
    return to->samples || fail_memory(error);
}
