import NetQueueCache
import NetQueueCore
import NetQueueHTTPServer
import Synchronization

/// Finished replies to recent cache hits. The same request gets the same bytes until the `Age` in them moves on.
final class ReadyReplies: Sendable {
    private static let mostBytes = 4 << 20
    private static let mostPerTarget = 8

    private struct Ready {
        /// All of the request's headers, so that every guard and every choice of variant would come out the same.
        let headers: Headers
        let reply: PreparedResponse
        let validity: ResponseCache.Validity
    }

    private let cache: ResponseCache
    private let state = Mutex((byTarget: [String: [Ready]](), bytes: 0))

    init(cache: ResponseCache) { self.cache = cache }

    func reply(to request: ServerRequest) -> PreparedResponse? {
        state.withLock { state in
            guard let ready = state.byTarget[request.target]?.first(where: { $0.headers == request.headers }) else {
                return nil
            }
            return cache.holds(ready.validity) ? ready.reply : nil
        }
    }

    func keep(_ reply: PreparedResponse, size: Int, for request: ServerRequest, while validity: ResponseCache.Validity)
    {
        let cost = request.headers.reduce(size + request.target.utf8.count + 1024) { $0 + $1.value.utf8.count }
        state.withLock { state in
            // None lasts more than a second, so starting afresh loses little.
            if state.bytes > Self.mostBytes { state = ([:], 0) }
            state.bytes += cost
            let others = state.byTarget[request.target]?.filter { $0.headers != request.headers } ?? []
            state.byTarget[request.target] =
                [Ready(headers: request.headers, reply: reply, validity: validity)]
                + others.prefix(Self.mostPerTarget - 1)
        }
    }
}
