import NetQueueCore
import Synchronization

/// How long a server may keep a reader waiting when a stored copy could stand in.
///
/// One that has just let that time run out gets less until it answers, so that a page of many parts does not pay in
/// full for each of them.
final class Patience: Sendable {
    private static let full = Duration.seconds(3)
    private static let short = Duration.milliseconds(500)
    private static let memory = Duration.seconds(30)

    private let silentAt = Mutex<[Origin: Duration]>([:])

    func allowance(for origin: Origin, at now: Duration) -> Duration {
        silentAt.withLock { $0[origin].map { now - $0 < Self.memory } == true ? Self.short : Self.full }
    }

    func noteSilence(of origin: Origin, at now: Duration) {
        silentAt.withLock { silentAt in
            silentAt = silentAt.filter { now - $0.value < Self.memory }
            silentAt[origin] = now
        }
    }

    func noteAnswer(from origin: Origin) { silentAt.withLock { $0[origin] = nil } }
}
