import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Which destinations are paused.
package struct PauseState: Equatable, Sendable {
    /// A destination's own setting. The raw values are stored.
    enum Entry: Int {
        /// An exception to a wider pause.
        case resumed = 0
        case paused = 1
        case pausedByRule = 2
    }

    /// Whether every destination is paused, including those not yet seen.
    package fileprivate(set) var pausesAll = false
    /// An entry without a group covers the origin's groups too.
    fileprivate var entries: [Destination: Entry] = [:]

    /// The destinations that were paused by name.
    package var paused: [Destination] { entries.compactMap { $1 == .resumed ? nil : $0 } }

    package func isPaused(_ destination: Destination) -> Bool {
        guard !entries.isEmpty, let entry = entries[destination] ?? entries[Destination(origin: destination.origin)]
        else { return pausesAll }
        return entry != .resumed
    }

    /// Whether an answer rule paused it, not an operator.
    package func isPausedByRule(_ destination: Destination) -> Bool { entries[destination] == .pausedByRule }

    /// Pauses or resumes a destination, or all if it is nil, in place of anything narrower.
    mutating func set(paused: Bool, _ destination: Destination?) {
        guard let destination else {
            self = PauseState(pausesAll: paused)
            return
        }
        if destination.group == nil { entries = entries.filter { $0.key.origin != destination.origin } }
        entries[destination] = nil
        if isPaused(destination) != paused { entries[destination] = paused ? .paused : .resumed }
    }

    mutating func pauseByRule(_ destination: Destination) {
        if !isPaused(destination) { entries[destination] = .pausedByRule }
    }
}

/// A change to the pauses or the throttles, as the dispatcher is told of it.
enum PauseChange: Sendable {
    case set(paused: Bool, Destination?)
    case pauseByRule(Destination)
    /// All pauses, as they were read from the store.
    case replace(PauseState)
    /// A wait that a server asked for with `Retry-After`.
    case throttle(Destination, until: QueueTime)
}

// Pauses and throttles outlive a restart as metadata. Each has a row of its own, so that a change costs the same however
// many there are. The note "restraints" says whether everything is paused.
//
// Release 0.1.0 kept all of them in that note. What it left there is read too, and moves to rows in the first
// transaction that changes any. On a shared store the pauses stay in the note, where a daemon of that release obeys and
// changes them.
extension JobStateMachine {
    /// Pauses or resumes a destination, or all if it is nil. Returns whether that changed anything.
    func set(paused: Bool, _ destination: Destination?) throws -> Bool {
        // Without a group, it replaces the narrower pauses.
        let prefix = destination?.group == nil ? PauseRow.pause.prefix(of: destination?.origin) : nil
        let hasChanged = try changePauses(of: destination, andRowsWith: prefix) { $0.set(paused: paused, destination) }
        effects.pauseChanges.append(.set(paused: paused, destination))
        return hasChanged
    }

    /// Pauses a destination for an answer rule. Returns whether that changed anything.
    @discardableResult
    func pauseByRule(_ destination: Destination) throws -> Bool {
        let hasChanged = try changePauses(of: destination, andRowsWith: nil) { $0.pauseByRule(destination) }
        effects.pauseChanges.append(.pauseByRule(destination))
        return hasChanged
    }

    func throttle(_ destination: Destination, until: QueueTime) throws {
        var note = try noteAfterMovingToRows()
        try extendThrottle(destination, until: until)
        effects.pauseChanges.append(.throttle(destination, until: until))
        guard shared != nil else { return }
        note.revision = max(note.revision + 1, now.microseconds)
        try note.write(to: store)
    }

    /// Deletes the throttles of these destinations, unless they have been renewed.
    func deleteExpiredThrottles(of destinations: [Destination]) throws {
        guard !destinations.isEmpty else { return }
        _ = try noteAfterMovingToRows()
        for destination in destinations where try storedThrottle(of: destination) ?? now <= now {
            try store.setMetadata(nil, for: PauseRow.throttle.name(of: destination))
        }
    }

    /// Every stored pause and throttle. A damaged pause stops everything: status shows that, and it is safe.
    func allPauses() throws -> [PauseChange] {
        let note = try PauseNote(in: store)
        var state = note.state
        for record in try store.metadata(withPrefix: PauseRow.pause.prefix(of: nil)).values {
            state.add(try PauseRow.decode(record))
        }
        return [.replace(state)] + note.throttleChanges + (try throttleRows(asOf: note))
    }

    /// What other daemons may have changed, for some destinations or with nil for all. Unless a throttle has been set
    /// since all were last read, this reads only the note.
    func peersPauses(for destinations: [Destination]?) throws -> [PauseChange] {
        let note = try PauseNote(in: store)
        var changes = [.replace(note.state)] + note.throttleChanges
        guard note.record != noteAtLastThrottleRead else { return changes }
        guard let destinations else { return try changes + throttleRows(asOf: note) }
        for destination in destinations {
            if let until = try storedThrottle(of: destination) { changes.append(.throttle(destination, until: until)) }
        }
        return changes
    }

    private func throttleRows(asOf note: PauseNote) throws -> [PauseChange] {
        let rows = try store.metadata(withPrefix: PauseRow.throttle.prefix(of: nil)).values.compactMap(PauseRow.decode)
        noteAtLastThrottleRead = note.record
        return rows.map { .throttle($0.destination, until: QueueTime(microseconds: $0.value)) }
    }

    /// Reads the pauses that bear on a destination, changes them, and stores the difference.
    private func changePauses(
        of destination: Destination?, andRowsWith prefix: String?, _ change: (inout PauseState) -> Void
    ) throws -> Bool {
        var note = try noteAfterMovingToRows()
        var rows: [String: Data] = [:]
        if shared == nil, let prefix {
            rows = try store.metadata(withPrefix: prefix)
        } else if shared == nil, let destination {
            for name in [destination, Destination(origin: destination.origin)].map(PauseRow.pause.name) {
                rows[name] = try store.metadata(name)
            }
        }
        var old = note.state
        for record in rows.values { old.add(try PauseRow.decode(record)) }
        var new = old
        change(&new)
        guard new != old else { return false }

        if shared == nil {
            let kept = Dictionary(new.entries.map { (PauseRow.pause.name(of: $0), PauseRow.encode($0, $1.rawValue)) }) {
                $1
            }
            for name in rows.keys where kept[name] == nil { try store.setMetadata(nil, for: name) }
            for (name, record) in kept where rows[name] != record { try store.setMetadata(record, for: name) }
            new.entries = [:]
        }
        if new != note.state {
            note.state = new
            try note.write(to: store)
        }
        return true
    }

    private func noteAfterMovingToRows() throws -> PauseNote {
        var note = try PauseNote(in: store)
        let pauses = shared == nil ? exchange(&note.state.entries, with: [:]) : [:]
        let throttles = exchange(&note.throttles, with: [])
        guard !pauses.isEmpty || !throttles.isEmpty else { return note }
        for (destination, entry) in pauses {
            try store.setMetadata(
                PauseRow.encode(destination, entry.rawValue), for: PauseRow.pause.name(of: destination))
        }
        for (destination, end) in throttles where end > now.microseconds {
            try extendThrottle(destination, until: QueueTime(microseconds: end))
        }
        note.revision = max(note.revision + 1, now.microseconds)
        try note.write(to: store)
        return note
    }

    private func extendThrottle(_ destination: Destination, until: QueueTime) throws {
        guard try storedThrottle(of: destination) ?? .distantPast < until else { return }
        try store.setMetadata(
            PauseRow.encode(destination, until.microseconds), for: PauseRow.throttle.name(of: destination))
    }

    private func storedThrottle(of destination: Destination) throws -> QueueTime? {
        try store.metadata(PauseRow.throttle.name(of: destination)).flatMap(PauseRow.decode)
            .map { QueueTime(microseconds: $0.value) }
    }
}

extension PauseState {
    /// Adds a stored pause. Nil is one that is damaged.
    fileprivate mutating func add(_ stored: PauseRow.Contents?) {
        guard let stored else {
            pausesAll = true
            return
        }
        entries[stored.destination] = Entry(rawValue: stored.value) ?? .paused
    }
}

/// The stored form of one pause or throttle. Its value is a ``PauseState/Entry``, or when the throttle ends.
private enum PauseRow: String {
    typealias Contents = (destination: Destination, value: Int)

    case pause, throttle

    private static let format = 1

    /// What the names of an origin's rows start with, or those of all.
    func prefix(of origin: Origin?) -> String { "\(rawValue) " + (origin.map { "\($0) " } ?? "") }

    func name(of destination: Destination) -> String {
        prefix(of: destination.origin) + (destination.group.map { "group \($0)" } ?? "")
    }

    static func encode(_ destination: Destination, _ value: Int) -> Data {
        var writer = RecordWriter(version: format)
        write((destination, value), to: &writer)
        return writer.checkedData
    }

    /// Nil if it is damaged.
    static func decode(_ record: Data) throws -> Contents? {
        try RecordError.nilIfDamaged {
            var reader = try RecordReader(checked: record, version: format)
            return try read(from: &reader)
        }
    }

    static func write(_ contents: Contents, to writer: inout RecordWriter) {
        writer.write(contents.destination.origin.description)
        writer.write(optional: contents.destination.group)
        writer.write(contents.value)
    }

    static func read(from reader: inout RecordReader) throws -> Contents {
        guard let origin = try? RawURL(reader.string()).origin else { throw RecordError.damaged }
        return (Destination(origin: origin, group: try reader.optionalString()), try reader.int())
    }
}

/// The note "restraints", in the format of release 0.1.0.
private struct PauseNote {
    private static let name = "restraints"
    private static let format = 1

    var state = PauseState()
    var throttles: [PauseRow.Contents] = []
    /// Raised with each throttle on a shared store, so that the other daemons know when to read the rows. It comes
    /// last in the record, where release 0.1.0 ignores it.
    var revision = 0
    /// As it was read, or empty if there was none.
    let record: Data

    init(in store: any JobStore) throws {
        let stored = try store.metadata(Self.name)
        record = stored ?? Data()
        guard let stored else { return }
        do {
            var reader = try RecordReader(checked: stored, version: Self.format)
            state.pausesAll = try reader.bool()
            for pause in try reader.list(each: PauseRow.read) { state.add(pause) }
            throttles = try reader.list(each: PauseRow.read)
            revision = (try? reader.int()) ?? 0
        } catch RecordError.damaged {
            state.pausesAll = true
        }
    }

    var throttleChanges: [PauseChange] {
        throttles.map { .throttle($0.destination, until: QueueTime(microseconds: $0.value)) }
    }

    func write(to store: any JobStore) throws {
        var writer = RecordWriter(version: Self.format)
        writer.write(state.pausesAll)
        writer.write(state.entries) { PauseRow.write(($1.key, $1.value.rawValue), to: &$0) }
        writer.write(throttles) { PauseRow.write($1, to: &$0) }
        writer.write(revision)
        try store.setMetadata(writer.checkedData, for: Self.name)
    }
}
