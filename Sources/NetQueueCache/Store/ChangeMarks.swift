import NetQueueSystem
import Synchronization

/// Tells cheaply that a URL's records have not changed. URLs share counters, so a change can be a neighbour's.
final class ChangeMarks: Sendable {
    struct Mark {
        fileprivate let counter: Int
        fileprivate let count: Int
    }

    private static let counters: UInt64 = 1024

    private let counts = Mutex([Int](repeating: 0, count: Int(counters)))

    func mark(of resource: Digest) -> Mark {
        let counter = Int(resource.low % Self.counters)
        return Mark(counter: counter, count: counts.withLock { $0[counter] })
    }

    func isCurrent(_ mark: Mark) -> Bool { counts.withLock { $0[mark.counter] == mark.count } }

    func noteChange(to resource: Digest) { counts.withLock { $0[Int(resource.low % Self.counters)] &+= 1 } }
}
