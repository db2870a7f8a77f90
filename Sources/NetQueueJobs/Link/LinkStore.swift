import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import Synchronization

/// Keeps a `NetworkLink`'s mode and count in the store's metadata, and tells the dispatcher when the link changes.
///
/// The count is written only after bytes have moved, so an idle link writes nothing. A crash loses at most
/// ``smallestSave`` bytes and the last second's, and in all no more than a hundredth of the budget.
final class LinkStore: Sendable {
    private static let format = 1
    private static let smallestSave = 16 << 10
    private static let largestLoss = 4 << 20
    private static let saveDelay = Duration.seconds(1)

    private let link: NetworkLink
    private let committer: GroupCommitter
    private let events: EventHub
    private let clock: QueueClock
    private let name: String
    private let saveTimer: WakeupTimer
    private let budgetTimer: WakeupTimer
    private let unsavedBytes = Atomic(0)
    /// Held for each save, so that an older state never overwrites a newer one.
    private let saving = KeyedLock<Bool>()

    /// `owner` tells this daemon's link from those of the others that share the store.
    init(_ link: NetworkLink, owner: String, committer: GroupCommitter, events: EventHub, executor: (any TaskExecutor)?)
    {
        self.link = link
        self.committer = committer
        self.events = events
        clock = committer.traits.clock
        name = committer.traits.peerChanges == nil ? "link" : "link " + Digest(of: Data(owner.utf8)).data.hex
        saveTimer = WakeupTimer(clock, executor: executor)
        budgetTimer = WakeupTimer(clock, executor: executor)
    }

    /// Restores the link, and has `dispatcher` follow it from then on.
    func open(for dispatcher: Dispatcher) async throws {
        if let record = try await committer.read({ [name] in try $0.store.metadata(name) }) {
            let saved = try RecordError.nilIfDamaged { try decode(record) }
            if saved == nil { events.warn("the link's stored mode and count are damaged, and start again") }
            link.update { $0.saved = saved ?? NetworkLink.Saved() }
        }
        link.observe { [weak self, weak dispatcher] event in
            guard let self else { return }
            switch event {
            case .counted(let bytes):
                scheduleSave(adding: bytes)
            case .conditionChanged:
                dispatcher?.follow(link)
                budgetTimer.fire()
                saveTimer.fire()
            }
        }
        dispatcher.follow(link)
    }

    /// Writes the count whenever enough has been added to it, until the task is cancelled.
    func saveCounts() async {
        while (try? await saveTimer.wait()) != nil {
            // The next bytes bring another try, and status reports a failing store.
            if (try? await saveCount()) == nil { try? await clock.source.sleep(for: Self.saveDelay) }
        }
    }

    /// Reports each change of the link, and wakes it when its budget has room again, until the task is cancelled.
    func watchBudget() async {
        var reported = LinkCondition.unmetered
        repeat {
            let state = link.refreshed()
            if exchange(&reported, with: state.condition) != state.condition { events.publish([.link(reported)]) }
            guard state.condition == .overBudget, let time = state.budgetReturnsAt else { continue }
            budgetTimer.fire(by: clock.now + (time - link.time.uptime) + .milliseconds(1))
        } while (try? await budgetTimer.wait()) != nil
    }

    /// Takes on new settings, which may move the time at which the budget has room again.
    func update(_ settings: LinkSettings) {
        link.update { $0.settings = settings }
        budgetTimer.fire()
    }

    /// Changes the mode once that is on disk.
    func set(_ mode: NetworkLink.Mode) async throws {
        try await saving.withLock {
            var saved = link.refreshed().saved
            guard exchange(&saved.mode, with: mode) != mode else { return }
            try await write(saved)
            link.update { $0.saved.mode = mode }
        }
    }

    func close() async {
        link.observe(nil)
        // A store that fails now costs no more than a crash does.
        try? await saveCount()
    }

    private func scheduleSave(adding bytes: Int) {
        let unsaved = unsavedBytes.add(bytes, ordering: .relaxed).newValue
        let hundredth = link.refreshed().settings.budget.map { $0.size / 100 }
        if unsaved >= min(hundredth ?? .max, Self.largestLoss) {
            saveTimer.fire()
        } else if unsaved >= Self.smallestSave {
            saveTimer.fire(by: clock.now + Self.saveDelay)
        }
    }

    private func saveCount() async throws {
        try await saving.withLock {
            let unsaved = unsavedBytes.load(ordering: .relaxed)
            guard unsaved > 0 else { return }
            try await write(link.refreshed().saved)
            unsavedBytes.subtract(unsaved, ordering: .relaxed)
        }
    }

    /// The link's times are uptimes. They are stored on the queue's timeline, which carries on across reboots.
    private var bootTime: QueueTime { clock.now - link.time.uptime }

    private func write(_ saved: NetworkLink.Saved) async throws {
        let bootTime = bootTime
        var writer = RecordWriter(version: Self.format)
        writer.write(saved.mode.rawValue)
        writer.write(saved.usage.intervals) { writer, interval in
            writer.write((bootTime + interval.first).microseconds)
            writer.write((bootTime + interval.last).microseconds)
            writer.write(interval.sent)
            writer.write(interval.received)
        }
        try await committer.write { [name, record = writer.checkedData] in try $0.store.setMetadata(record, for: name) }
    }

    private func decode(_ record: Data) throws -> NetworkLink.Saved {
        let bootTime = bootTime
        var reader = try RecordReader(checked: record, version: Self.format)
        var saved = NetworkLink.Saved()
        saved.mode = try NetworkLink.Mode(rawValue: reader.string()).orThrow(RecordError.unknownValue)
        saved.usage = LinkUsage(
            try reader.list {
                LinkUsage.Interval(
                    first: try $0.time() - bootTime, last: try $0.time() - bootTime, sent: try $0.int(),
                    received: try $0.int())
            })
        return saved
    }
}

extension JobQueue {
    /// Sets whether the link counts as metered. It outlasts a restart.
    package func setLinkMode(_ mode: NetworkLink.Mode) async throws { try await linkStore.set(mode) }
}
