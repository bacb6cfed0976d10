//# cache
// In a page, each KV head has its keys as [pair][token] and then its values as [token][pair]. A pair is two halves. A
// bidirectional op has pages of scratch.
const KEY_PAIRS = (KEY_WIDTH + 1u) / 2u;
const VALUE_PAIRS = (VALUE_WIDTH + 1u) / 2u;
const MOST_PARTS = 32u;
const PART_WIDTH = VALUE_WIDTH + 2u;  // its values before their division, then its highest score and its divisor

// The row's sequence, as this op sees it.
fn context_of(row: u32) -> Sequence {
    var s = sequence_of(row);
    if BIDIRECTIONAL { s.index = 0u; }
    if WHOLE_STEP { s = Sequence(0u, batch.rows.y, 0u, 0u, 0u, 0u, false, false, false); }
    return s;
}

fn head_at(s: Sequence, page: u32, kv_head: u32) -> u32 {
    let id = select(batch.words[s.pages_at + page], s.scratch_page + page, BIDIRECTIONAL);
    return (id * KV_HEADS + kv_head) * (KEY_PAIRS + VALUE_PAIRS) * PAGE;
}

// The first and last indices that a row sees, as sequence_start and sequence_last have them.
fn seen_by(s: Sequence, row: u32) -> vec2u {
    let index = s.index + row - s.first_row;
    let last = s.index + s.rows - 1u;
    let anchor = select(index, s.index, s.canvas);
    let first = select(u32(SKIPS_FIRST && anchor > 0u), anchor + 1u - WINDOW, WINDOW > 0u && anchor >= WINDOW);
    if s.canvas || (SEES_BLOCKS && s.block) || (SEES_AHEAD && WINDOW == 0u) { return vec2u(first, last); }
    return vec2u(first, select(index, min(index + WINDOW - 1u, last), SEES_AHEAD));
}

// A decode row's context is cut by its own length alone.
fn part_pages(seen: vec2u) -> u32 {
    return max(parts_of(seen.y / PAGE + 1u - seen.x / PAGE, MOST_PARTS), 2u);
}

fn part_at(row_in_tile: u32, head: u32, part: u32) -> u32 {
    return at.parts + ((row_in_tile * HEADS + head) * MOST_PARTS + part) * PART_WIDTH;
}

//# store
@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let kv_head = id.x / (KEY_PAIRS + VALUE_PAIRS);
    let number = id.x % (KEY_PAIRS + VALUE_PAIRS);
    if kv_head >= KV_HEADS { return; }
    let s = context_of(id.y);
    let index = s.index + id.y - s.first_row;
    let is_value = number >= KEY_PAIRS;
    let pair = select(number, number - KEY_PAIRS, is_value);
    let width = select(KEY_WIDTH, VALUE_WIDTH, is_value);
    let i = select(at.k, at.v, is_value) + (id.y * KV_HEADS + kv_head) * width + 2u * pair;
    let both = vec2f(load(i), select(0.0, load(i + 1u), 2u * pair + 1u < width));
    let place = select(pair * PAGE + index % PAGE, KEY_PAIRS * PAGE + index % PAGE * VALUE_PAIRS + pair, is_value);
    state[head_at(s, index / PAGE, kv_head) + place] = pack2x16float(clamp(both, vec2f(-65504.0), vec2f(65504.0)));
}

//# attend
// A workgroup has four queries of one KV head, one in each lane of its vectors: four heads of a decode row, or one head of
// four rows. A thread has one of a page's keys, and then some pairs of every value.
const OWN_PAIRS = (VALUE_PAIRS + PAGE - 1u) / PAGE;
const SHARING = HEADS / KV_HEADS;

var<workgroup> queries: array<vec4f, 2u * KEY_PAIRS>;
var<workgroup> scores: array<vec4f, PAGE>;
var<workgroup> shares: array<vec4f, PAGE>;
var<private> sums: array<mat2x4f, OWN_PAIRS>;
var<private> top = vec4f(LOWEST);
var<private> total = vec4f();

fn load_queries(s: Sequence, rows: vec4u, heads: vec4u, t: u32) {
    let starts = at.q + (rows * HEADS + heads) * KEY_WIDTH;
    var scale = vec4f(SCALE);
    if PERIOD > 0u { scale *= 1.0 + GROWTH * log(vec4f(1u + (s.index + rows - s.first_row) / max(PERIOD, 1u))); }
    for (var i = t; i < KEY_WIDTH; i += PAGE) {
        queries[i] = scale * vec4f(load(starts.x + i), load(starts.y + i), load(starts.z + i), load(starts.w + i));
    }
    if KEY_WIDTH % 2u == 1u && t == 0u { queries[2u * KEY_PAIRS - 1u] = vec4f(); }
    workgroupBarrier();
}

fn take_page(head: u32, start: u32, firsts: vec4u, lasts: vec4u, t: u32) {
    let seen = (vec4u(start + t) >= firsts) & (vec4u(start + t) <= lasts);
    var dots = vec4f();
    for (var pair = 0u; pair < KEY_PAIRS; pair++) {
        dots += mat2x4f(queries[2u * pair], queries[2u * pair + 1u]) * unpack2x16float(state[head + pair * PAGE + t]);
    }
    dots = select(vec4f(LOWEST), dots, seen);
    scores[t] = dots;
    workgroupBarrier();
    let before = top;
    for (var i = 0u; i < PAGE; i++) { top = max(top, scores[i]); }
    shares[t] = select(vec4f(), exp(max(dots - top, vec4f(-87.0))), seen);
    workgroupBarrier();

    let shrink = exp(max(before - top, vec4f(-87.0)));
    let tokens = vec2u(max(firsts.x, start), min(lasts.w + 1u, start + PAGE)) - start;
    total *= shrink;
    for (var i = tokens.x; i < tokens.y; i++) { total += shares[i]; }
    for (var j = 0u; j < OWN_PAIRS; j++) {
        let first = head + KEY_PAIRS * PAGE + min(t + j * PAGE, VALUE_PAIRS - 1u);
        var sum = mat2x4f(sums[j][0] * shrink, sums[j][1] * shrink);
        for (var i = tokens.x; i < tokens.y; i++) {
            let value = unpack2x16float(state[first + i * VALUE_PAIRS]);
            sum += mat2x4f(shares[i] * value.x, shares[i] * value.y);
        }
        sums[j] = sum;
    }
}

fn write_values(out: u32, lane: u32, factor: f32, t: u32) {
    for (var j = 0u; j < OWN_PAIRS; j++) {
        let column = 2u * (t + j * PAGE);
        if column < VALUE_WIDTH { store(out + column, sums[j][0][lane] * factor); }
        if column + 1u < VALUE_WIDTH { store(out + column + 1u, sums[j][1][lane] * factor); }
    }
}

@compute @workgroup_size(PAGE)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let lanes = vec4u(0u, 1u, 2u, 3u);
    let tile = batch.tiles_at + 2u * (select(batch.first_prefill_tile, 0u, BIDIRECTIONAL) + id.y);
    var count = batch.words[tile + 1u];
    var rows = batch.words[tile] + min(lanes, vec4u(count - 1u));
    var heads = vec4u(id.x);
    if IN_PARTS {
        let skipped = id.x % parts_of(SHARING, 4u) * 4u;
        count = min(SHARING - skipped, 4u);
        rows = vec4u(turn * DECODE_TILE + id.y);
        heads = id.x / parts_of(SHARING, 4u) * SHARING + skipped + min(lanes, vec4u(count - 1u));
    }
    let s = context_of(rows.x);
    let low = vec4u(seen_by(s, rows.x), seen_by(s, rows.y));
    let high = vec4u(seen_by(s, rows.z), seen_by(s, rows.w));
    var pages = vec2u(low.x / PAGE, high.w / PAGE + 1u);
    if IN_PARTS {
        pages.x += id.z * part_pages(low.xy);
        pages.y = min(pages.y, pages.x + part_pages(low.xy));
    }
    if pages.x >= pages.y { return; }

    load_queries(s, rows, heads, t);
    if has_sinks && id.z == 0u {
        let sinks = at.sinks + heads;
        top = vec4f(vectors[sinks.x], vectors[sinks.y], vectors[sinks.z], vectors[sinks.w]);
        total = vec4f(1.0);
    }
    for (var page = pages.x; page < pages.y; page++) {
        take_page(head_at(s, page, heads.x / SHARING), page * PAGE, vec4u(low.xz, high.xz), vec4u(low.yw, high.yw), t);
    }
    for (var lane = 0u; lane < count; lane++) {
        let part = part_at(id.y, heads[lane], id.z);
        let whole = at.out + (rows[lane] * HEADS + heads[lane]) * VALUE_WIDTH;
        write_values(select(whole, part, IN_PARTS), lane, select(1.0 / total[lane], 1.0, IN_PARTS), t);
        if IN_PARTS && t < 2u { store(part + VALUE_WIDTH + t, select(top[lane], total[lane], t == 1u)); }
    }
}

//# merge
@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = turn * DECODE_TILE + id.y;
    let seen = seen_by(context_of(row), row);
    let first = part_at(id.y, id.x / VALUE_WIDTH, 0u);
    let end = first + parts_of(seen.y / PAGE + 1u - seen.x / PAGE, part_pages(seen)) * PART_WIDTH;
    if id.x >= HEADS * VALUE_WIDTH { return; }
    var top = LOWEST;
    var sum = vec2f();
    for (var part = first; part < end; part += PART_WIDTH) { top = max(top, load(part + VALUE_WIDTH)); }
    for (var part = first; part < end; part += PART_WIDTH) {
        sum += power(load(part + VALUE_WIDTH) - top) * vec2f(load(part + id.x % VALUE_WIDTH), load(part + VALUE_WIDTH + 1u));
    }
    store(at.out + row * HEADS * VALUE_WIDTH + id.x, sum.x / sum.y);
}

//# relative
const THREADS = 64u;
const SHARE = (HEAD_WIDTH + THREADS - 1u) / THREADS;  // of a head's outputs, for each thread
var<workgroup> scores: array<f32, THREADS>;

// `own` and `other` count from the sequence's first row.
fn relative_score(first_row: u32, own: u32, other: u32, head: u32) -> f32 {
    let apart = max(own, other) - min(own, other);
    let distance = at.distances + (first_row + apart) * select(2u * WIDTH, WIDTH, WINDOW > 0u) + select(0u, WIDTH, other > own);
    var sum = 0.0;
    for (var i = head; i < head + HEAD_WIDTH; i++) {
        var q = vec2f(load(at.queries + (first_row + own) * WIDTH + i));
        if has_key_bias { q.x += vectors[at.key_bias + i]; }
        if has_distance_bias { q.y += vectors[at.distance_bias + i]; }
        sum += dot(q, vec2f(load(at.keys + (first_row + other) * 2u * WIDTH + i), load(distance + i)));
    }
    if CAP > 0.0 { return CAP * activate(sum * SCALE / max(CAP, 1e-30), 6u); }
    return sum * SCALE;
}

// A workgroup takes one head of one row. Its threads score a key each, and then each weighs those keys' values.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let s = sequence_of(id.y);
    let own = id.y - s.first_row;
    let head = id.x * HEAD_WIDTH;
    let end = select(s.rows, own + 1u, WINDOW > 0u);
    var sums = array<f32, SHARE>();
    var top = LOWEST;
    var total = 0.0;
    for (var first = select(0u, end - min(end, WINDOW), WINDOW > 0u); first < end; first += THREADS) {
        workgroupBarrier();
        scores[t] = relative_score(s.first_row, own, min(first + t, end - 1u), head);
        workgroupBarrier();
        for (var key = 0u; key < min(end - first, THREADS); key++) {
            let larger = max(top, scores[key]);
            let shrink = power(top - larger);
            let weight = power(scores[key] - larger);
            let value = at.keys + (2u * (s.first_row + first + key) + 1u) * WIDTH + head;
            top = larger;
            total = total * shrink + weight;
            for (var i = 0u; i < SHARE; i++) {
                sums[i] = sums[i] * shrink + weight * load(value + min(i * THREADS + t, HEAD_WIDTH - 1u));
            }
        }
    }
    for (var i = 0u; i < SHARE && i * THREADS + t < HEAD_WIDTH; i++) {
        store(at.out + id.y * WIDTH + head + i * THREADS + t, sums[i] / total);
    }
}
