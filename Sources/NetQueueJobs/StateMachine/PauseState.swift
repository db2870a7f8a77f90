import NetQueueCore
import NetQueueSystem
import Synchronization

/// The pauses and `Retry-After` waits that outlive a restart, kept as one entry of the store's metadata.
package struct PauseState: Equatable, Sendable {
    private static let metadataKey = "restraints"
    private static let format = 1
    /// Format 1 takes any number but 0 for a pause, so every reader takes this for one.
    private static let pausedByRuleCode = 2
    private static let readCount = Atomic(0)

    /// Whether every destination is paused, including those not yet seen.
    package private(set) var pausesAll = false
    /// True to pause, false for an exception to a wider pause. One without a group covers the origin's groups too.
    private(set) var pauses: [Destination: Bool] = [:]
    /// The pauses that an answer rule made, not an operator.
    package private(set) var pausedByRule: Set<Destination> = []
    private(set) var throttles: [Destination: QueueTime] = [:]

    /// Numbers the reads from the store. They reach the dispatcher by several paths, and it must keep only the latest.
    private(set) var readOrder = 0

    func isPaused(_ destination: Destination) -> Bool {
        pauses.isEmpty ? pausesAll : pauses[destination] ?? pauses[Destination(origin: destination.origin)] ?? pausesAll
    }

    /// Pauses or resumes a destination, or all if it is nil, in place of anything narrower.
    mutating func set(paused: Bool, _ destination: Destination?) {
        defer { pausedByRule = pausedByRule.filter { pauses[$0] == true && $0 != destination } }
        guard let destination else {
            pausesAll = paused
            pauses = [:]
            return
        }
        pauses = pauses.filter {
            $0.key != destination && (destination.group != nil || $0.key.origin != destination.origin)
        }
        if isPaused(destination) != paused { pauses[destination] = paused }
    }

    mutating func pauseByRule(_ destination: Destination) {
        guard !isPaused(destination) else { return }
        pauses[destination] = true
        pausedByRule.insert(destination)
    }

    mutating func throttle(_ destination: Destination, until: QueueTime, at now: QueueTime) {
        throttles = throttles.filter { $0.value > now }
        throttles[destination] = max(until, throttles[destination] ?? until)
    }

    /// Changes the stored state inside a transaction, and returns whether that made a difference.
    static func update(in machine: JobStateMachine, _ change: (inout PauseState) -> Void) throws -> Bool {
        let old = try PauseState(in: machine.store)
        var new = old
        change(&new)
        guard new != old else { return false }
        var writer = RecordWriter(version: format)
        writer.write(new.pausesAll)
        var pauses = new.pauses.mapValues { $0 ? 1 : 0 }
        for destination in new.pausedByRule { pauses[destination] = pausedByRuleCode }
        for table in [pauses, new.throttles.mapValues(\.microseconds)] {
            writer.write(table) { writer, entry in
                writer.write(entry.key.origin.description)
                writer.write(optional: entry.key.group)
                writer.write(entry.value)
            }
        }
        try machine.store.setMetadata(writer.checkedData, for: metadataKey)
        machine.effects.pauseState = new
        return true
    }
}

extension PauseState {
    /// Reads the stored state. If it is damaged everything is paused: status shows that, and it is safe.
    init(in store: any JobStore) throws {
        readOrder = Self.readCount.add(1, ordering: .relaxed).newValue
        guard let stored = try store.metadata(Self.metadataKey) else { return }
        func table(_ reader: inout RecordReader) throws -> [Destination: Int] {
            let entries = try reader.list {
                (Destination(origin: try RawURL($0.string()).origin, group: try $0.optionalString()), try $0.int())
            }
            return Dictionary(entries) { first, _ in first }
        }
        do {
            var reader = try RecordReader(checked: stored, version: Self.format)
            pausesAll = try reader.bool()
            let codes = try table(&reader)
            pauses = codes.mapValues { $0 != 0 }
            pausedByRule = Set(codes.filter { $0.value == Self.pausedByRuleCode }.keys)
            throttles = try table(&reader).mapValues(QueueTime.init)
        } catch let error as RecordError where error != .damaged {
            throw error
        } catch {
            pausesAll = true
        }
    }
}
