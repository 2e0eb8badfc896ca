// How often the map and the panel load again, and when they say that they are behind.

/** A load that takes this many milliseconds is reported as slow. */
export const slowAfter = 3000;

const longestRest = 2000;

/**
 * Returns how many milliseconds to wait before the next load. Loads then take a quarter of the
 * time, which spares the service. The wait has a bound, so that one slow call costs little more.
 * @param {number} start when the last load began, by performance.now
 */
export const restAfter = (start) => Math.min(3 * (performance.now() - start), longestRest);

/** @param {number} millis @param {(end: () => void) => void} [interruptWith] @returns {Promise<void>} */
export const pause = (millis, interruptWith) =>
  new Promise((end) => {
    setTimeout(end, millis);
    interruptWith?.(end);
  });
