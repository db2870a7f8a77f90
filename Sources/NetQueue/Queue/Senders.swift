import Synchronization

/// The clients of an embedded queue, by the name that their jobs store.
final class Senders: Sendable {
    private struct State {
        var senders: [String: Sender] = [:]
        var subscriptions: [String: Client.Subscription] = [:]
        var onLogin: (@Sendable (String) -> Void)?

        /// The queue cannot see a login as such, so any answer that the app gets may be one.
        mutating func watch(_ sender: Sender) {
            subscriptions.removeValue(forKey: sender.name)?.cancel()
            guard let onLogin else { return }
            subscriptions[sender.name] = sender.client.observe { trace in
                guard !trace.isQueued, trace.error == nil, trace.response?.source == .network else { return }
                if sender.mayAwaitLogin.exchange(false, ordering: .relaxed) { onLogin(sender.name) }
            }
        }
    }

    private let state = Mutex(State())

    /// Returns the sender that has the client's name afterwards.
    @discardableResult
    func add(_ client: Client, replacing: Bool) -> (sender: Sender, isNew: Bool) {
        let sender = Sender(client)
        return state.withLock { state in
            if !replacing, let known = state.senders[sender.name] { return (known, false) }
            state.senders[sender.name] = sender
            state.watch(sender)
            return (sender, true)
        }
    }

    /// Asks to be told the name of a client that may just have logged in.
    func watchLogins(_ onLogin: (@Sendable (String) -> Void)?) {
        state.withLock { state in
            state.onLogin = onLogin
            for sender in state.senders.values { state.watch(sender) }
        }
    }

    func transport(for identity: Identity?, redirects: RedirectPolicy) -> any Transport {
        let name = identity?.name ?? ""
        return Attempt(name: name, sender: state.withLock { $0.senders[name] }, redirects: redirects)
    }

    private struct Attempt: Transport {
        let name: String
        let sender: Sender?
        let redirects: RedirectPolicy

        func send(_ request: RawRequest) async throws -> RawResponse {
            guard let sender else { throw RequestError(.loginNeeded, "no client named \(name.quoted) is registered") }
            return try await sender.send(request, redirects: redirects)
        }
    }
}
