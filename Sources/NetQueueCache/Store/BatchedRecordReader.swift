import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem
import Synchronization

/// Reads records for callers that have no task. The reads of one turn of the event loop share their trip to the
/// storage's thread. The records are also decoded there and their callers completed, which leaves the loop less to do.
final class BatchedRecordReader: Sendable {
    /// A record, and the size of its storage item.
    typealias Loaded = (record: CacheRecord, size: Int)
    /// Gets nil if the record is missing or cannot be read. ``CacheStore/record(_:)`` deals with those cases.
    typealias Completion = @Sendable (Loaded?) -> Void

    /// Small enough that the loop answers one batch while the storage's thread reads the next.
    static let batchSize = 16

    private let storage: any BatchReadingStorage
    private let time: any TimeSource
    private let waiting = Mutex<[(key: CacheKey, completion: Completion)]>([])

    init(storage: any BatchReadingStorage, time: any TimeSource) {
        self.storage = storage
        self.time = time
    }

    /// `completion` may run on any thread, and must not block.
    func read(_ key: CacheKey, then completion: @escaping Completion) {
        let startsBatch = waiting.withLock { waiting in
            waiting.append((key, completion))
            return waiting.count % Self.batchSize == 1
        }
        if startsBatch { Task { await self.readNextBatch() } }
    }

    private func readNextBatch() async {
        let batch = waiting.withLock { waiting in
            defer { waiting.removeFirst(min(Self.batchSize, waiting.count)) }
            return Array(waiting.prefix(Self.batchSize))
        }
        let found = try? await storage.read(batch.map(\.key.itemName)) { [time] position, data -> Bool? in
            let (key, completion) = batch[position]
            completion((try? CacheRecord(decoding: data, for: key, time: time)).map { ($0, data.count) })
            return true
        }
        for (position, read) in batch.enumerated() where found?[position] == nil { read.completion(nil) }
    }
}

/// Remembers roughly which keys were read from the storage lately, so that a full memory tier admits a record only at
/// its second read. A pass over more URLs than the tier holds then does not push out those in regular use.
struct AdmissionFilter {
    private var tags = [UInt32](repeating: 0, count: 4096)

    /// Records a read, and returns whether there was a recent one of the same key.
    mutating func recordRead(of key: CacheKey) -> Bool {
        let hash = key.resource.low ^ key.owner.low
        let tag = UInt32(hash >> 32)
        return exchange(&tags[Int(hash % UInt64(tags.count))], with: tag) == tag
    }
}
