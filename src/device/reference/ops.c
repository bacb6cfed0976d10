#include "device/reference/ops.h"

#include <float.h>
#include <math.h>

double reference_dot(const float *a, const float *b, size_t count) {
    enum { LANES = 8 }; /* independent sums, so that a real model runs in minutes rather than hours */
    double sums[LANES] = {0}, total = 0;
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) sums[lane] += (double)a[i + lane] * b[i + lane];
    for (; i < count; i++) total += (double)a[i] * b[i];
    for (size_t lane = 0; lane < LANES; lane++) total += sums[lane];
    return total;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

void reference_norm(const NormOp *op, const float *x, uint32_t width, float *out) {
    for (uint32_t start = 0; start < width; start += op->group, x += op->group, out += op->group) {
        double mean = 0, variance = 0;
        for (uint32_t i = 0; op->centred && i < op->group; i++) mean += (double)x[i] / op->group;
        for (uint32_t i = 0; i < op->group; i++) variance += (x[i] - mean) * (x[i] - mean) / op->group;
        double rms = sqrt(variance + op->epsilon);
        for (uint32_t i = 0; i < op->group; i++)
            out[i] = (float)((x[i] - mean) / rms * (op->weight ? op->weight[i] : 1) +
                             (op->bias ? op->bias[i] : 0));
    }
}

void reference_hadamard(const HadamardOp *op, const float *x, uint32_t width, float *out) {
    for (uint32_t i = 0; i < width; i++) {
        uint32_t row = i % op->block, first = i - row;
        double sum = 0;
        for (uint32_t j = first; j < first + op->block; j++) {
            double y = (double)x[op->order ? op->order[j] : j] * (op->signs ? op->signs[j] : 1);
            sum += __builtin_parity(row & (j - first)) ? -y : y;
        }
        out[i] = (float)(sum / sqrt(op->block));
    }
}

void reference_scale(const ScaleOp *op, const float *x, uint32_t width, float *out) {
    for (uint32_t i = 0; i < width; i++)
        out[i] = (float)((double)x[i] * op->factor * (op->weight ? op->weight[i] : 1) +
                         (op->bias ? op->bias[i] : 0));
}

void reference_gate(Activation activation, const float *x, const float *gate, uint32_t gate_width,
                    uint32_t width, float *out) {
    for (uint32_t i = 0; i < width; i++)
        out[i] = (float)(x[i] * activation_of(activation, gate[i / (width / gate_width)]));
}

void reference_mix(const MixOp *op, const float *x, const float *weights, uint32_t run, float *out) {
    for (size_t j = 0; j < op->to; j++) {
        for (size_t at = 0; at < run; at++) {
            double sum = 0;
            for (size_t i = 0; i < op->from; i++)
                sum += (double)x[i * run + at] * (weights ? weights[i * op->to + j] : 1);
            out[j * run + at] = (float)(sum * op->factor);
        }
    }
}

/* Each line's entries lie `step` apart, and the lines `gap`. */
static void divide_lines(double *matrix, size_t size, size_t step, size_t gap, double epsilon) {
    for (double *line = matrix; line < matrix + size * gap; line += gap) {
        double sum = epsilon;
        for (size_t i = 0; i < size; i++) sum += line[i * step];
        for (size_t i = 0; i < size; i++) line[i * step] /= sum;
    }
}

void reference_sinkhorn(const SinkhornOp *op, const float *x, float *out) {
    size_t size = op->size;
    double matrix[MOST_STREAMS * MOST_STREAMS] = {0};
    for (size_t row = 0; row < size * size; row += size) {
        for (size_t i = row; i < row + size; i++) {
            double total = 0;
            for (size_t j = row; j < row + size; j++) total += exp((double)x[j] - x[i]);
            matrix[i] = 1 / total + op->epsilon;
        }
    }
    for (uint32_t round = 0; round < op->rounds; round++) {
        if (round) divide_lines(matrix, size, 1, size, op->epsilon);
        divide_lines(matrix, size, size, 1, op->epsilon);
    }
    for (size_t i = 0; i < size * size; i++) out[i] = (float)matrix[i];
}

void reference_likeness(const float *a, const float *b, uint32_t width, uint32_t runs, float *out) {
    for (size_t i = 0, run = width / runs; i < runs; i++) {
        double dot = reference_dot(a + i * run, b + i * run, run) / sqrt((double)run);
        out[i] = (float)sigmoid(copysign(sqrt(fabs(dot)), dot));
    }
}

/* A weighted mean under way: the logarithm of its total weight, that mean, and whether it has begun. */
typedef struct Mean {
    float log_total, mean, begun;
} Mean;

void reference_pool(const PoolOp *op, float *state, uint32_t index, const float *x, const float *gates,
                    uint32_t width, float *out) {
    Mean *means = (Mean *)state;
    size_t place = index % op->ratio, ahead = op->overlaps ? width / 2 : 0;
    if (place == 0) {
        memmove(means + ahead, means, ahead * sizeof *means);
        memset(means, 0, (ahead ? ahead : width) * sizeof *means);
    }
    for (size_t i = 0; i < width; i++) {
        Mean old = means[i];
        double gate = (gates ? gates[i] : 0.0) + (op->bias ? op->bias[place * width + i] : 0);
        double share = old.begun != 0 ? sigmoid(gate - old.log_total) : 1;
        means[i] = (Mean){(float)(old.begun != 0 ? gate + softplus(old.log_total - gate) : gate),
                          (float)(old.mean + share * (x[i] - old.mean)), 1};
        if (i >= ahead) out[i - ahead] = means[i].mean;
    }
}

void reference_rope(const RopeOp *op, Position position, const float *x, uint32_t width, float *out) {
    memcpy(out, x, width * sizeof *x);
    for (uint32_t i = 0; i < op->pairs; i++) {
        double angle = (float)position.axis[op->axis[i]] * op->frequency[i];
        double cosine = op->magnitude * cos(angle), sine = op->magnitude * sin(angle);
        for (uint32_t head = 0; head < width; head += op->head_width) {
            uint32_t a = head + op->first + (op->adjacent ? 2 * i : i),
                     b = a + (op->adjacent ? 1 : op->pairs);
            out[a] = (float)(x[a] * cosine - x[b] * sine);
            out[b] = (float)(x[a] * sine + x[b] * cosine);
        }
    }
}

static float *cache_entry(PagedCache cache, uint32_t index) {
    size_t entry = (size_t)cache.pages[index / PAGE_TOKENS] * PAGE_TOKENS + index % PAGE_TOKENS;
    return cache.entries +
           entry * cache.shape->kv_heads * (cache.shape->key_width + cache.shape->value_width);
}

void reference_store(PagedCache cache, uint32_t index, const float *k, const float *v) {
    size_t keys = (size_t)cache.shape->kv_heads * cache.shape->key_width;
    memcpy(cache_entry(cache, index), k, keys * sizeof *k);
    memcpy(cache_entry(cache, index) + keys, v, sizeof *v * cache.shape->kv_heads * cache.shape->value_width);
}

void reference_attention(const AttentionOp *op, PagedCache cache, uint32_t index, uint32_t start,
                         uint32_t last, const float *q, double *scores, float *out) {
    size_t kv_heads = cache.shape->kv_heads;
    size_t key_width = cache.shape->key_width, value_width = cache.shape->value_width;

    for (size_t head = 0; head < op->heads; head++) {
        size_t kv_head = head / (op->heads / kv_heads);
        double sink = op->sinks ? op->sinks[head] : -INFINITY, highest = sink;
        for (uint32_t t = start; t <= last; t++) {
            const float *key = cache_entry(cache, t) + kv_head * key_width;
            scores[t] = attention_scale(op, index) * reference_dot(q + head * key_width, key, key_width);
            highest = fmax(highest, scores[t]);
        }
        double total = exp(sink - highest);
        for (uint32_t t = start; t <= last; t++) total += scores[t] = exp(scores[t] - highest);

        for (size_t first = 0; first < value_width; first += 64) {
            double sums[64] = {0};
            size_t count = value_width - first < 64 ? value_width - first : 64;
            for (uint32_t t = start; t <= last; t++) {
                const float *value = cache_entry(cache, t) + kv_heads * key_width + kv_head * value_width;
                for (size_t i = 0; i < count; i++) sums[i] += scores[t] * value[first + i];
            }
            for (size_t i = 0; i < count; i++) out[head * value_width + first + i] = (float)(sums[i] / total);
        }
    }
}

void reference_bidirectional(const BidirectionalOp *op, KeysAndValues all, const float *q, double *scores,
                             float *out) {
    size_t key_width = all.key_floats / op->kv_heads, value_width = all.value_floats / op->kv_heads;
    for (size_t head = 0; head < op->heads; head++) {
        size_t kv_head = head / (op->heads / op->kv_heads);
        const float *keys = all.keys + kv_head * key_width, *values = all.values + kv_head * value_width;
        double highest = -INFINITY, total = 0;
        for (size_t t = 0; t < all.rows; t++) {
            scores[t] = op->scale * reference_dot(q + head * key_width, keys + t * all.key_floats, key_width);
            highest = fmax(highest, scores[t]);
        }
        for (size_t t = 0; t < all.rows; t++) total += scores[t] = exp(scores[t] - highest);
        for (size_t i = 0; i < value_width; i++) {
            double sum = 0;
            for (size_t t = 0; t < all.rows; t++) sum += scores[t] * values[t * all.value_floats + i];
            out[head * value_width + i] = (float)(sum / total);
        }
    }
}

void reference_relative(const RelativeOp *op, KeysAndValues all, uint32_t row, const float *q, double *scores,
                        float *out) {
    size_t width = all.key_floats / 2, head_width = width / op->heads;
    size_t start = relative_start(op, row), end = op->window ? row + 1 : all.rows;
    for (size_t first = 0; first < width; first += head_width) {
        double highest = -INFINITY, total = 0;
        for (size_t t = start; t < end; t++) {
            const float *key = all.keys + t * all.key_floats;
            const float *r = t <= row ? all.values + (row - t) * all.value_floats
                                      : all.values + (t - row) * all.value_floats + width;
            double score = 0;
            for (size_t i = first; i < first + head_width; i++)
                score += ((double)q[i] + (op->biases[0] ? op->biases[0][i] : 0)) * key[i] +
                         ((double)q[i] + (op->biases[1] ? op->biases[1][i] : 0)) * r[i];
            scores[t] = op->cap > 0 ? op->cap * tanh(op->scale * score / op->cap) : op->scale * score;
            highest = fmax(highest, scores[t]);
        }
        for (size_t t = start; t < end; t++) total += scores[t] = exp(scores[t] - highest);
        for (size_t i = first; i < first + head_width; i++) {
            double sum = 0;
            for (size_t t = start; t < end; t++) sum += scores[t] * all.keys[t * all.key_floats + width + i];
            out[i] = (float)(sum / total);
        }
    }
}

void reference_conv(const ConvOp *op, float *history, const float *x, uint32_t width, float *out) {
    size_t kept = op->taps - 1;
    for (size_t channel = 0; channel < width; channel++) {
        const float *weight = op->weight + channel * op->taps;
        float *past = history + channel * kept;
        double sum = reference_dot(weight, past, kept) + (double)weight[kept] * x[channel];
        out[channel] = (float)activation_of(op->activation, op->bias ? sum + op->bias[channel] : sum);
        for (size_t i = 0; i < kept; i++) past[i] = i + 1 < kept ? past[i + 1] : x[channel];
    }
}

void reference_blend(const BlendOp *op, const float *x, uint32_t row, uint32_t rows, uint32_t width,
                     const float *changes, uint32_t groups, float *out) {
    for (size_t i = 0; i < width; i++) {
        double sum = 0;
        for (size_t t = 0; t < op->taps; t++) {
            if (row + op->ahead - t >= rows) continue;
            double change = groups ? changes[t * groups + i / (width / groups)] : 0;
            sum += (op->weight[t * width + i] + change) *
                   x[((ptrdiff_t)op->ahead - (ptrdiff_t)t) * width + (ptrdiff_t)i];
        }
        out[i] = (float)sum;
    }
}

/* Of one column of a head's state. */
static double decay_of(const DeltaOp *op, const float *a, size_t head, size_t column) {
    size_t at = op->by_channel ? head * op->key_width + column : head;
    double x = (double)a[at] + op->bias[at];
    return exp(op->floor != 0 ? op->floor * sigmoid(-op->rate[head] * x) : op->rate[head] * softplus(x));
}

void reference_delta(const DeltaOp *op, float *state, const float *qkv, const float *a, const float *b,
                     float *out) {
    size_t width = op->key_width;
    for (size_t head = 0; head < op->v_heads; head++) {
        size_t k_head = op->tiled ? head % op->k_heads : head / (op->v_heads / op->k_heads);
        const float *q = qkv + k_head * width, *k = q + op->k_heads * width;
        const float *v = qkv + 2 * op->k_heads * width + head * op->value_width;
        double q_scale = 1 / sqrt((reference_dot(q, q, width) + op->epsilon) * (double)width);
        double k_scale = 1 / sqrt(reference_dot(k, k, width) + op->epsilon);
        double decay = op->by_channel ? 1 : decay_of(op, a, head, 0), beta = sigmoid(b[head]);
        for (size_t j = 0; op->by_channel && j < width; j++) {
            double own = decay_of(op, a, head, j);
            float *column = state + head * op->value_width * width + j;
            for (size_t i = 0; i < op->value_width; i++) column[i * width] = (float)(column[i * width] * own);
        }

        for (size_t i = 0; i < op->value_width; i++) {
            float *s = state + (head * op->value_width + i) * width;
            double update = beta * (v[i] - decay * k_scale * reference_dot(s, k, width));
            for (size_t j = 0; j < width; j++) s[j] = (float)(decay * s[j] + update * k_scale * k[j]);
            out[head * op->value_width + i] = (float)(q_scale * reference_dot(s, q, width));
        }
    }
}

void reference_mamba(const MambaOp *op, float *state, const float *xbc, const float *a, float *out) {
    size_t width = op->state_width, inner = (size_t)op->heads * op->head_width;
    for (size_t head = 0; head < op->heads; head++) {
        const float *b = xbc + inner + head / (op->heads / op->groups) * width, *c = b + op->groups * width;
        double step = softplus((double)a[head] + op->bias[head]), decay = exp(op->rate[head] * step);
        for (size_t i = head * op->head_width; i < (head + 1) * op->head_width; i++) {
            float *s = state + i * width;
            for (size_t j = 0; j < width; j++) s[j] = (float)(decay * s[j] + step * xbc[i] * b[j]);
            out[i] = (float)(reference_dot(s, c, width) + (double)op->skip[head] * xbc[i]);
        }
    }
}

void reference_join(uint32_t parts, const float *a, uint32_t a_width, const float *b, uint32_t b_width,
                    float *out) {
    size_t first = a_width / parts, second = b_width / parts;
    for (size_t part = 0; part < parts; part++, out += first + second) {
        memcpy(out, a + part * first, first * sizeof *a);
        memcpy(out + first, b + part * second, second * sizeof *b);
    }
}

void reference_top(const float *x, uint32_t width, Pick *picks, uint32_t count) {
    uint32_t held = 0;
    for (uint32_t id = 0; id < width; id++) {
        uint32_t place = held;
        while (place > 0 && x[id] > picks[place - 1].weight) place--;
        if (place == count) continue;
        if (held < count) held++;
        memmove(picks + place + 1, picks + place, (held - place - 1) * sizeof *picks);
        picks[place] = (Pick){(int32_t)id, x[id]};
    }
}

static void keep_best_groups(const RouteOp *op, float *ranks, uint32_t width) {
    uint32_t size = width / op->groups;
    float merits[MAX_PICKS] = {0};
    Pick best[MAX_PICKS] = {{0}};
    bool kept[MAX_PICKS] = {false};
    for (size_t group = 0; group < op->groups; group++) {
        reference_top(ranks + group * size, size, best, 2);
        merits[group] = best[0].weight + best[1].weight;
    }
    reference_top(merits, op->groups, best, op->kept_groups);
    for (uint32_t i = 0; i < op->kept_groups; i++) kept[best[i].id] = true;
    for (size_t group = 0; group < op->groups; group++)
        for (size_t i = 0; !kept[group] && i < size; i++) ranks[group * size + i] = -INFINITY;
}

typedef struct Shares {
    const float *x;
    const RouteOp *op;
    double highest, total; /* of the softmax */
} Shares;

static double share_of(Shares s, uint32_t expert) {
    if (s.op->root_softplus) return sqrt(softplus(s.x[expert]));
    return s.op->sigmoid ? sigmoid(s.x[expert]) : exp(s.x[expert] - s.highest) / s.total;
}

void reference_route(const RouteOp *op, const float *x, uint32_t width, const int32_t *named, Pick *picks,
                     uint32_t count) {
    reference_top(x, width, picks, count);
    Shares shares = {x, op, picks[0].weight};
    for (uint32_t i = 0; i < width; i++) shares.total += exp(x[i] - shares.highest);
    if (op->bias || op->groups) {
        float ranks[MAX_RANKED] = {0};
        for (uint32_t i = 0; i < width; i++)
            ranks[i] = (float)(share_of(shares, i) + (op->bias ? op->bias[i] : 0));
        if (op->groups) keep_best_groups(op, ranks, width);
        reference_top(ranks, width, picks, count);
    }
    for (uint32_t i = 0; named && i < count; i++) picks[i].id = named[i];
    double total = op->rescale ? DBL_MIN : 1;
    for (uint32_t i = 0; op->rescale && i < count; i++) total += share_of(shares, picks[i].id);
    for (Pick *pick = picks; pick < picks + count; pick++)
        pick->weight = (float)(share_of(shares, pick->id) / total * (op->scales ? op->scales[pick->id] : 1));
}
