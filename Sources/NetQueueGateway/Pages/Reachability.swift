import NetQueueCache
import NetQueueCore
import NetQueueJobs
import Synchronization

/// Tells the page at `/.netqueue/` whether the server can be reached while the queue has nothing to try it with.
///
/// It opens a connection and sends no request, and only when the page asks and the last result is old.
final class Reachability: Sendable {
    private static let lifetime = Duration.seconds(2)
    private static let meteredLifetime = Duration.seconds(120)
    /// After this the page is given the previous result.
    private static let maxWait = Duration.seconds(1)

    private struct State {
        var isReachable = false
        var checkedAt: Duration?
        var running: SharedFuture<Bool>?
    }

    private let upstream: Upstream
    private let executor: RequestExecutor
    private let link: NetworkLink
    private let time = SystemTime()
    private let state = Mutex(State())

    init(_ upstream: Upstream, dependencies: Gateways.Dependencies) {
        self.upstream = upstream
        executor = RequestExecutor(transport: dependencies.relay.transport)
        link = dependencies.queue.link
    }

    func isReachable() async throws -> Bool {
        let oldest = time.uptime - (link.isMetered ? Self.meteredLifetime : Self.lifetime)
        let (last, running) = state.withLock { state in
            if state.running == nil, state.checkedAt ?? oldest <= oldest { state.running = connect() }
            return (state.isReachable, state.running)
        }
        return try await running?.value(by: time.uptime + Self.maxWait, on: time) ?? last
    }

    private func connect() -> SharedFuture<Bool> {
        let result = SharedFuture<Bool>()
        Task {
            var request = RawRequest.probe(upstream.url(for: "/"), like: upstream.delivery.transfer)
            request.transfer.connectsOnly = true
            let isReachable = (try? await executor.send(request)) != nil
            state.withLock { $0 = State(isReachable: isReachable, checkedAt: time.uptime) }
            result.resolve(isReachable)
        }
        return result
    }
}
