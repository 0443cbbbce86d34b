// Arithmetic on readings of /admin/stats. A figure that cannot be known is null, never zero.

export const KEPT_SECONDS = 300;
const SMOOTHING_SECONDS = 20;
const COUNTERS = [
  "answered", "failed", "abandoned", "errors", "rewrites", "prefix_losses", "degraded", "tokens", "saved_cost", "times", "capped",
  "observed", "comparisons", "effect_tokens", "output_not_generated",
];

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export const ratio = (part, whole) => (whole > 0 ? part / whole : null);

/** The counts above zero, largest first. */
export function ranked(counts) {
  return Object.entries(counts).filter(([, number]) => number > 0).sort((one, other) => other[1] - one[1]);
}

export const requestCount = (totals) => sum(Object.values(totals.answered)) + totals.failed + totals.abandoned;

export const hitRate = ({ answered: { hit = 0, miss = 0 } }) => ratio(hit, hit + miss);

export const reportedReuse = ({ tokens }) => ratio(tokens.engine_cached, tokens.engine_reported);

export const predictedReuse = ({ tokens }) => ratio(tokens.predicted_cached, tokens.predicted_prompt);

/** One of the histograms in `times`. Each of its narrow buckets holds a count and a sum of seconds. */
export function timesOf(totals, name) {
  const buckets = Object.values(totals.times[name]).map((bucket) => [bucket[0], bucket[1]]).filter(([count]) => count);
  return { buckets, count: sum(buckets.map(([count]) => count)), seconds: sum(buckets.map(([, seconds]) => seconds)) };
}

/** The mean of the bucket that holds this rank. It is within 2% of the true value, and between two real times. */
export function quantile({ count, buckets }, share) {
  let below = 0;
  const found = buckets.find((bucket) => (below += bucket[0]) >= share * count);
  return found ? found[1] / found[0] : null;
}

function subtract(now, before) {
  if (typeof now === "number") return now - (before ?? 0);
  return Object.fromEntries(Object.entries(now).map(([name, value]) => [name, subtract(value, before?.[name])]));
}

function between(before, now) {
  const growth = COUNTERS.map((name) => [name, subtract(now.stats[name], before.stats[name])]);
  return { ...Object.fromEntries(growth), seconds: now.time - before.time };
}

/** The readings of the last minutes. */
export class History {
  #readings = [];

  add(stats, time) {
    // Totals can be subtracted only while they come from the same processes.
    const restarted = this.latest && `${stats.answering}` !== `${this.latest.answering}`;
    this.#readings = restarted ? [] : this.#readings.filter((reading) => time - reading.time <= KEPT_SECONDS);
    this.#readings.push({ stats, time });
  }

  get latest() {
    return this.#readings.at(-1)?.stats;
  }

  /** What was added to the totals in the last `seconds`, or since the first reading. */
  recent(seconds = KEPT_SECONDS) {
    return this.#upTo(this.#readings.at(-1), seconds);
  }

  /** For each reading, its age in seconds and what was added shortly before it. */
  trend() {
    const now = this.#readings.at(-1).time;
    return this.#readings.map((reading) => [now - reading.time, this.#upTo(reading, SMOOTHING_SECONDS)]);
  }

  /** Reaches back at least one reading, because a browser lets a hidden tab read only once a minute. */
  #upTo(last, seconds) {
    const isFirst = (reading, index) => last.time - reading.time <= seconds || this.#readings[index + 1] === last;
    return between(this.#readings.find(isFirst), last);
  }
}
