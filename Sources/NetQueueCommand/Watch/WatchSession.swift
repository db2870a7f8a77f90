import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// Runs `netqueue status --watch`: it polls the daemon once a second, handles keys and draws frames.
///
/// Requests to the daemon run in separate tasks, so keys still work while the daemon hangs.
@MainActor
final class WatchSession {
    private static let pageSize = 200

    private let daemon: DaemonClient
    private let screen: Screen
    private var state: WatchState
    private var isOpen = true
    /// It buffers only one request, so refreshes that are asked for during a slow one coalesce.
    private let refreshRequests = AsyncStream.makeStream(of: Void.self, bufferingPolicy: .bufferingNewest(1))

    static func run(with daemon: DaemonClient) async throws {
        guard Output.standard.capabilities.isInteractive, InputFile.isTerminal else {
            throw InputError("--watch needs a terminal; scripts can follow `netqueue events`")
        }
        let status = try await daemon.status().value.withSocket(daemon.socket)
        let (events, continuation) = AsyncStream.makeStream(of: Screen.Event.self)
        let screen = try Screen { continuation.yield($0) }
        await WatchSession(daemon: daemon, screen: screen, status: status).handle(events)
    }

    private init(daemon: DaemonClient, screen: Screen, status: StatusView) {
        self.daemon = daemon
        self.screen = screen
        state = WatchState(status: status)
    }

    private func handle(_ events: AsyncStream<Screen.Event>) async {
        let ticker = Task {
            repeat { refreshRequests.continuation.yield() } while (try? await Task.sleep(for: .seconds(1))) != nil
        }
        let refresher = Task { for await _ in refreshRequests.stream { await refresh() } }
        defer {
            ticker.cancel()
            refresher.cancel()
            isOpen = false
            screen.close()
        }
        for await event in events {
            switch event {
            case .closed:
                return
            case .needsRedraw:
                screen.invalidate()
            case .key(let key):
                let effect = state.press(key)
                if effect == .quit { return }
                if effect != .none { Task { await perform(effect) } }
            }
            draw()
        }
    }

    private func refresh() async {
        do {
            try await withTimeLimit(.seconds(5), else: CommandError(.noDaemon, "the daemon is not answering")) {
                [self] in
                let status = try await daemon.status().value.withSocket(daemon.socket)
                let listing = state.listing
                var filter = JobFilter()
                filter.states = WatchState.Listing.scopes[listing.scope].states
                let page = try await daemon.jobs(filter, limit: Self.pageSize, cursor: listing.cursors.last).value
                state.update(status: status, at: SystemTime().uptime)
                state.update(jobs: page, for: listing)
                try await refreshOpenedJob()
            }
        } catch {
            state.outage = CommandError(error).message
        }
        draw()
    }

    private func refreshOpenedJob() async throws {
        guard let id = state.opened?.id else { return }
        do {
            let job = try await daemon.job(id).value
            state.update(opened: job)
        } catch let refusal as DaemonRefusal {
            state.message = TextLine(refusal.description, .warning)
        }
    }

    /// Sends a key's request to the daemon, and shows the result in the footer for four seconds.
    private func perform(_ effect: WatchState.Effect) async {
        var message: TextLine?
        do {
            switch effect {
            case .none, .quit, .refresh:
                break
            case .flush:
                message = try await daemon.flush().value.flushMessage
            case .perform(let action, let id):
                message = try await daemon.perform(action, on: id).map { action.confirmation(for: $0.value) }
            case .setPaused(let isPaused, let destination, let group):
                let count = try await daemon.setPaused(isPaused, destination: destination, group: group).value
                message = count.pauseMessage(isPaused: isPaused, destination: destination, group: group)
            }
        } catch {
            message = TextLine(CommandError(error).message, .bad)
        }
        refreshRequests.continuation.yield()
        guard let message else { return }
        state.message = message
        draw()
        try? await Task.sleep(for: .seconds(4))
        if state.message == message { state.message = nil }
    }

    private func draw() {
        guard isOpen else { return }
        let size = Output.standard.size ?? (80, 24)
        let frame = WatchFrame(state: state, columns: size.columns, rows: size.rows)
        if state.scroll > 0 { state.scroll = min(state.scroll, frame.scrollLimit) }
        // A write error is ignored: if the terminal is gone, its input ends too, and that closes the view.
        try? screen.draw(frame.lines)
    }
}
