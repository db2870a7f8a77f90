import NetQueueSystem
import Synchronization

/// The machine's link to the network: whether it is metered, how much of its budget is used, and how fast it may be
/// used. It does no I/O.
///
/// The daemon has one. The transport reports every byte to it and asks it what may be sent, the dispatcher holds back
/// the jobs that it does not permit, and `LinkStore` keeps its mode and its count across restarts. One that nobody
/// configures, as in an embedded queue, is unmetered and unlimited.
package final class NetworkLink: Sendable {
    /// What an operator has chosen. The raw values are stored.
    package enum Mode: String, Sendable, Codable, CaseIterable {
        case metered, unmetered, auto
    }

    /// What NetworkManager says about the primary connection.
    package enum Detection: Sendable {
        case noNetworkManager, unknown, yes, no, guessYes, guessNo
    }

    /// What is kept across restarts.
    package struct Saved: Equatable, Sendable {
        package var mode = Mode.auto
        package var usage = LinkUsage()

        package init() {}
    }

    package struct State: Sendable {
        package var settings = LinkSettings()
        package var detection = Detection.noNetworkManager
        package var saved = Saved()
        /// The bytes that large uploads under way have still to send.
        fileprivate var setAside = 0

        package var condition: LinkCondition {
            let isDetected = detection == .yes || detection == .guessYes
            guard saved.mode == .auto ? isDetected : saved.mode == .metered else { return .unmetered }
            return settings.budget.map { saved.usage.total >= $0.size } == true ? .overBudget : .metered
        }

        /// The uptime at which a budget that is used up has room again.
        package var budgetReturnsAt: Duration? {
            settings.budget.flatMap { saved.usage.uptime(withRoomFor: 1, in: $0) }
        }

        fileprivate func hasRoom(for bytes: Int) -> Bool {
            settings.budget.map { saved.usage.total + setAside + bytes <= $0.size } ?? true
        }
    }

    package enum Event: Sendable {
        case conditionChanged
        /// This many bytes were added to the count.
        case counted(Int)
    }

    /// A request body up to this size needs no room in the budget. It is counted when it starts, and is sent whole.
    package static let smallBody = 256 << 10
    /// How far the transfers may run ahead of `bandwidth`, so that a lone small request does not wait.
    private static let burst = Duration.milliseconds(100)

    package let time: any TimeSource
    private let state = Mutex(State())
    private let observer = Mutex<(@Sendable (Event) -> Void)?>(nil)
    /// The uptime at which the bytes so far would have passed at `bandwidth`: the generic cell rate algorithm.
    private let idleAt = Mutex(Duration.zero)
    // Copies of the state, so that a transfer takes no lock on a link that is unmetered and unlimited.
    private let currentCondition = Atomic(LinkCondition.unmetered)
    private let currentBandwidth = Atomic(0)

    package init(time: any TimeSource = SystemTime()) { self.time = time }

    package var condition: LinkCondition { currentCondition.load(ordering: .relaxed) }
    package var isMetered: Bool { condition != .unmetered }

    /// Bytes a second, if there is a limit.
    package var bandwidth: Int? {
        let limit = currentBandwidth.load(ordering: .relaxed)
        return limit == 0 ? nil : limit
    }

    /// Forgets the bytes that are older than the budget's period, and returns the state after that.
    @discardableResult
    package func refreshed() -> State { update { _ in } }

    /// Sets the one observer. It is called on whichever thread made the change, and must not block.
    package func observe(_ new: (@Sendable (Event) -> Void)?) { observer.withLock { $0 = new } }

    @discardableResult
    package func update(_ change: (inout State) -> Void) -> State {
        let (new, hasChanged) = state.withLock { state in
            change(&state)
            state.saved.usage.forget(before: time.uptime - state.settings.period)
            currentBandwidth.store(state.settings.bandwidth ?? 0, ordering: .relaxed)
            let condition = state.condition
            return (state, currentCondition.exchange(condition, ordering: .relaxed) != condition)
        }
        if hasChanged { observer.withLock { $0 }?(.conditionChanged) }
        return new
    }

    /// Counts bytes against the budget, if the link is metered.
    package func count(sent: Int = 0, received: Int = 0) {
        guard isMetered else { return }
        update { $0.saved.usage.add(sent: sent, received: received, at: time.uptime, period: $0.settings.period) }
        observer.withLock { $0 }?(.counted(sent + received))
    }

    /// Keeps room in the budget for a large upload, so that several do not use it up together with none of them
    /// through. Returns false if there is no such room. The upload gives it back as it sends, or when it ends.
    package func setAside(_ bytes: Int) -> Bool {
        refreshed()
        return state.withLock { state in
            guard state.hasRoom(for: bytes) else { return false }
            state.setAside += bytes
            return true
        }
    }

    package func giveBack(_ bytes: Int) { state.withLock { $0.setAside -= bytes } }

    /// How long until the budget may have room for `bytes`: nil if it has now, and `Duration.longest` if it never will.
    package func wait(forRoomFor bytes: Int) -> Duration? {
        let state = refreshed()
        guard let budget = state.settings.budget, !state.hasRoom(for: bytes) else { return nil }
        guard bytes <= budget.size else { return .longest }
        // If only other uploads are in the way, they may yet fail and leave their room.
        return state.saved.usage.uptime(withRoomFor: bytes, in: budget).map { $0 - time.uptime }
            ?? budget.period / LinkUsage.intervalsPerPeriod
    }

    /// Takes a share of the bandwidth, and returns the uptime until which the transfer must wait for it, if it must.
    /// Shares are given in the order of the calls, so the transfers take turns.
    package func reserve(_ bytes: Int) -> Duration? {
        guard let bandwidth else { return nil }
        let now = time.uptime
        let end = idleAt.withLock { idleAt in
            idleAt = max(idleAt, now) + .seconds(Double(bytes) / Double(bandwidth))
            return idleAt - Self.burst
        }
        return end > now ? end : nil
    }
}

/// The `[link]` table.
package struct LinkSettings: Equatable, Sendable {
    /// At most `size` bytes within any `period`.
    package struct Budget: Equatable, Sendable {
        package var size: Int
        package var period: Duration

        package init(size: Int, period: Duration) {
            self.size = size
            self.period = period
        }
    }

    package var budget: Budget?
    /// Bytes a second, for both directions and all transfers together.
    package var bandwidth: Int?

    package init() {}

    /// The most that a batch may hold, since one that is larger than the budget could never go on a metered link.
    package var largestBatch: Int { budget.map { max($0.size / 2, NetworkLink.smallBody) } ?? .max }

    /// How long bytes stay in the count.
    package var period: Duration { budget?.period ?? .seconds(30 * 86400) }
}

/// On which links a request may go.
package enum LinkUse: Sendable {
    case unmeteredOnly
    /// On a metered link too, until its budget is used up.
    case withinBudget
    case always
}

package enum LinkCondition: UInt8, Sendable, AtomicRepresentable {
    case unmetered, metered, overBudget

    package func permits(_ use: LinkUse) -> Bool {
        switch use {
        case .unmeteredOnly: self == .unmetered
        case .withinBudget: self != .overBudget
        case .always: true
        }
    }
}
