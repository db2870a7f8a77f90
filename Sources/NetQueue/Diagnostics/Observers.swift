import Synchronization

extension Client {
    /// A handler's registration. It lasts until it is cancelled, whether or not it is kept.
    public struct Subscription: Sendable {
        fileprivate let observers: Observers
        fileprivate let id: Int

        /// Stops calling the handler for later requests.
        public func cancel() { observers.remove(id) }
    }

    /// Calls `handler` as each request of this client, or of a copy of it, ends. It must return quickly.
    @discardableResult
    public func observe(_ handler: @escaping @Sendable (Trace) -> Void) -> Subscription {
        Subscription(observers: observers, id: observers.add(handler))
    }
}

final class Observers: Sendable {
    typealias Handler = @Sendable (Trace) -> Void

    private let state = Mutex<(lastID: Int, handlers: [(id: Int, handler: Handler)])>((0, []))

    var all: [Handler] { state.withLock { $0.handlers }.map(\.handler) }

    func add(_ handler: @escaping Handler) -> Int {
        state.withLock { state in
            state.lastID += 1
            state.handlers.append((state.lastID, handler))
            return state.lastID
        }
    }

    func remove(_ id: Int) { state.withLock { $0.handlers.removeAll { $0.id == id } } }
}
