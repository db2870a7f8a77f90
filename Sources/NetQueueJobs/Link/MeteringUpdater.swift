import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import Synchronization

/// Applies changed `metered` keys and budgets to the jobs that are queued already, a page at a time.
///
/// The store has a digest of the settings that its jobs were last sorted by, so the backlog is read only after a
/// change, and a pass that a crash cut short is done again. Until a pass ends, a metered link counts as over its
/// budget, so that no job goes by the old settings.
final class MeteringUpdater: Sendable {
    private static let metadataKey = "metering"

    private let committer: GroupCommitter
    private let dispatcher: Dispatcher
    private let timer: WakeupTimer
    /// The digest of the present settings, which is empty for the defaults, and whether the jobs follow them yet.
    private let state = Mutex((digest: Data(), isApplied: true))

    init(committer: GroupCommitter, dispatcher: Dispatcher, executor: (any TaskExecutor)?) {
        self.committer = committer
        self.dispatcher = dispatcher
        timer = WakeupTimer(committer.traits.clock, executor: executor)
    }

    func open(with settings: QueueSettings) async throws {
        let stored = try await committer.read { try $0.store.metadata(Self.metadataKey) }
        state.withLock { $0.digest = stored ?? Data() }
        try await update(settings)
    }

    /// New jobs follow the settings once this returns.
    func update(_ settings: QueueSettings) async throws {
        let rules = settings.meteringRules
        // The budget counts too, since a job may wait for room in it.
        let text = (rules ?? "") + (settings.link.budget.map { "\n\($0.size)/\($0.period.exactText)" } ?? "")
        let digest = text.isEmpty ? Data() : Digest(of: Data(text.utf8)).data
        try await committer.read { $0.meteringSettings = rules == nil ? nil : settings }
        state.withLock { state in
            guard state.digest != digest else { return }
            state = (digest, false)
            dispatcher.set(isMeteringStale: true)
            timer.fire()
        }
    }

    /// Runs until the task is cancelled.
    func run() async {
        while (try? await timer.wait()) != nil {
            let (digest, isApplied) = state.withLock { $0 }
            guard !isApplied else { continue }
            do {
                try await applyToBacklog(digest)
            } catch {
                // Status reports the failing store.
                timer.fire(by: committer.traits.clock.now + .seconds(1))
                continue
            }
            state.withLock { state in
                guard state.digest == digest else { return }
                state.isApplied = true
                dispatcher.set(isMeteringStale: false)
            }
        }
    }

    private func applyToBacklog(_ digest: Data) async throws {
        // Meanwhile the stored digest matches no settings, in case the earlier ones come back after a crash.
        try await committer.write { try $0.store.setMetadata(Data([0]), for: Self.metadataKey) }
        var cursor: Int? = 0
        while let after = cursor {
            try Task.checkCancellation()
            cursor = try await committer.write { try $0.reapplyMetering(after: after) }
        }
        try await committer.write { try $0.store.setMetadata(digest.isEmpty ? nil : digest, for: Self.metadataKey) }
    }
}
