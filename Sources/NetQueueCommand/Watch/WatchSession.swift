import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// Runs the live view. The daemon is asked from tasks of their own, so keys work even while it hangs.
@MainActor
final class WatchSession {
    private static let pageSize = 200

    private let daemon: DaemonClient
    private let screen: Screen
    private var state: WatchState
    private var isOpen = true
    private let looks = AsyncStream.makeStream(of: Void.self, bufferingPolicy: .bufferingNewest(1))

    static func run(with daemon: DaemonClient) async throws {
        guard Output.standard.appearance.isInteractive, Input.isTerminal else {
            throw InputError("--watch needs a terminal; scripts can follow `netqueue events`")
        }
        let status = try await daemon.status().value.addressing(socket: daemon.socket)
        let (events, continuation) = AsyncStream.makeStream(of: Screen.Event.self)
        let screen = try Screen { continuation.yield($0) }
        await WatchSession(daemon: daemon, screen: screen, status: status).follow(events)
    }

    private init(daemon: DaemonClient, screen: Screen, status: StatusView) {
        self.daemon = daemon
        self.screen = screen
        state = WatchState(status: status)
    }

    private func follow(_ events: AsyncStream<Screen.Event>) async {
        let ticker = Task {
            repeat { looks.continuation.yield() } while (try? await Task.sleep(for: .seconds(1))) != nil
        }
        let looker = Task { for await _ in looks.stream { await look() } }
        defer {
            ticker.cancel()
            looker.cancel()
            isOpen = false
            screen.close()
        }
        for await event in events {
            switch event {
            case .closed:
                return
            case .disturbed:
                screen.forget()
            case .key(let key):
                let effect = state.press(key)
                if effect == .quit { return }
                if effect != .none { Task { await carryOut(effect) } }
            }
            draw()
        }
    }

    private func look() async {
        do {
            try await within(.seconds(5), else: Failure(.noDaemon, "the daemon is not answering")) { [self] in
                let status = try await daemon.status().value.addressing(socket: daemon.socket)
                let listing = state.listing
                var filter = JobFilter()
                filter.states = WatchState.Listing.scopes[listing.scope].states
                let page = try await daemon.jobs(filter, limit: Self.pageSize, cursor: listing.cursors.last).value
                state.update(status: status, at: SystemTime().uptime)
                state.update(jobs: page, for: listing)
                try await lookAtOpenedJob()
            }
        } catch {
            state.outage = Failure(error).message
        }
        draw()
    }

    private func lookAtOpenedJob() async throws {
        guard let id = state.opened?.id else { return }
        do {
            let job = try await daemon.job(id).value
            state.update(opened: job)
        } catch let refusal as DaemonRefusal {
            state.message = Line(refusal.description, .warning)
        }
    }

    private func carryOut(_ effect: WatchState.Effect) async {
        let message: Line?
        do {
            message = try await outcome(of: effect)
        } catch {
            message = Line(Failure(error).message, .bad)
        }
        looks.continuation.yield()
        guard let message else { return }
        state.message = message
        draw()
        try? await Task.sleep(for: .seconds(4))
        if state.message == message { state.message = nil }
    }

    private func outcome(of effect: WatchState.Effect) async throws -> Line? {
        switch effect {
        case .none, .quit, .refresh:
            return nil
        case .flush:
            return Flow.flushed(try await daemon.flush().value)
        case .perform(let action, let id):
            return try await daemon.perform(action, on: id).map { action.outcome(for: $0.value) }
        case .setPaused(let isPaused, let destination, let group):
            let count = try await daemon.setPaused(isPaused, destination: destination, group: group).value
            return Flow.paused(isPaused, destination: destination, group: group, count)
        }
    }

    private func draw() {
        guard isOpen else { return }
        let frame = WatchFrame(state: state, columns: screen.size.columns, rows: screen.size.rows)
        if state.scroll > 0 { state.scroll = min(state.scroll, frame.scrollLimit) }
        // A terminal that has gone also ends the input, which closes the view.
        try? screen.draw(frame.lines)
    }
}
