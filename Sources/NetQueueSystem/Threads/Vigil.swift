/// Decides when a thread polls for a moment before it sleeps.
///
/// Sleeping and being woken can take longer than the wait itself. So after a very short wait, the next two begin by
/// polling for that long. A thread that is less busy than that never polls.
package struct Vigil {
    private static let briefWait = Duration.microseconds(60)
    /// A thread that is kept from its processor this long while it polls has rivals. Asleep, it would go ahead of them.
    private static let longAbsence = Duration.milliseconds(1)
    private static let rest = Duration.milliseconds(250)

    private var pollingWaits = 0
    private var restsUntil = Duration.zero

    package init() {}

    /// Whether to poll once more, in a wait that began at `start`.
    package mutating func keepsPolling(since start: Duration, at now: Duration) -> Bool {
        guard pollingWaits > 0 else { return false }
        if now - start > Self.longAbsence { (pollingWaits, restsUntil) = (0, now + Self.rest) }
        return now - start < Self.briefWait
    }

    package mutating func didWait(from start: Duration, to end: Duration) {
        pollingWaits = end - start < Self.briefWait && end >= restsUntil ? 2 : max(0, pollingWaits - 1)
    }
}
