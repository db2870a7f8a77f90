import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import Synchronization

/// The spool of a transient store.
final class MemorySpool: Spool {
    private struct Writer: SpoolWriter {
        let name = Entropy.bytes(12).hex
        let spool: MemorySpool

        func append(_ data: Data) { spool.bodies.withLock { $0[name, default: Data()].append(data) } }
        func finish() {}
    }

    private let bodies = Mutex<[String: Data]>([:])

    func create() -> any SpoolWriter { Writer(spool: self) }

    func open(_ name: String, expecting body: StoredBody) throws -> RawBody {
        guard let data = bodies.withLock({ $0[name] }) else { throw RecordError.damaged }
        return RawBody(data)
    }

    func remove(_ names: [String]) {
        bodies.withLock { for name in names { $0[name] = nil } }
    }

    func removeOrphans(isInUse: (String) throws -> Bool) -> Bool { false }
}
