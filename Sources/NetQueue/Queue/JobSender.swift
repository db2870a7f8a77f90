import Synchronization

/// Sends an embedded queue's jobs through one client. The client's own headers are added at each attempt instead of
/// being stored with the job, so that its secrets stay off the disk and are always the current ones.
final class JobSender: Sendable {
    /// A marker that is stored with a job and never sent. It names a header of the client that the request removed.
    private static let omitHeader = Header.Name(JobOption.headerPrefix + "Omit")
    /// Another such marker, which holds the job's `WriteEffects`.
    private static let effectsHeader = Header.Name(JobOption.headerPrefix + "Invalidates")

    let client: Client
    let name: String
    /// Set by each attempt, and cleared when a possible login is reported, so that the queue is woken only if needed.
    let mayAwaitLogin = Atomic(false)

    init(_ client: Client) {
        self.client = client
        name = client.jobName
    }

    func headersToStore(of job: NewJob, effects: WriteEffects?) -> Headers {
        guard case .origin(let origin) = job.target.base else { return job.headers }
        let own = clientHeaders(for: origin)
        var stored = job.headers
        stored.removeAll { $0.name != .contentType && own.values(of: $0.name) == job.headers.values(of: $0.name) }
        for header in own where !job.headers.contains(header.name) {
            stored.append(Header(Self.omitHeader, header.name.rawValue))
        }
        if let effects { stored.append(Header(Self.effectsHeader, effects.text)) }
        return stored
    }

    func send(_ stored: RawRequest, redirects: RedirectPolicy) async throws -> RawResponse {
        var settings = client.settings
        settings.isQueued = true
        let steps = settings.pipeline.steps
        let request = request(from: stored)
        if request.transfer.connectsOnly { return try await RequestExecutor(transport: steps.transport).send(request) }

        mayAwaitLogin.store(true, ordering: .relaxed)
        var response = try await client.traced(request, settings: settings) { settings in
            let raw = try await settings.pipeline.makeExecutor(retry: nil, redirects: redirects).send(request)
            return Response(value: (), url: request.url, raw: raw)
        }.raw
        // A `Credential` sets `needsLogin` itself. Otherwise a 401 waits for a login if it refused the client's cookies
        // or `Auth`, which the app can renew, but not if it refused a token that is stored with the job.
        let hasOwnAuth = (settings.authHeaders + [.authorization]).contains(where: stored.headers.contains)
        if response.isUnauthorized, steps.auth == nil, !hasOwnAuth {
            response.needsLogin = steps.cookies != nil || settings.authHeaders.contains(where: request.headers.contains)
        }
        if response.needsLogin { mayAwaitLogin.store(true, ordering: .relaxed) }
        return response
    }

    private func request(from stored: RawRequest) -> RawRequest {
        var request = stored
        let omitted = stored.headers.values(of: Self.omitHeader).map { Header.Name($0) }
        let added = (stored.hasLeftOrigin ? Headers() : clientHeaders(for: stored.url.origin)).filter {
            !stored.headers.contains($0.name) && !omitted.contains($0.name)
        }
        request.headers = Headers(
            added + stored.headers.filter { $0.name != Self.omitHeader && $0.name != Self.effectsHeader })
        request.writeEffects = stored.headers[Self.effectsHeader].flatMap(WriteEffects.init(text:))
        request.identity = client.settings.identity(sending: request.headers)
        request.transfer = client.settings.transfer
        request.transfer.publicOnly = stored.transfer.publicOnly
        request.transfer.usesFreshConnection = stored.transfer.usesFreshConnection
        request.transfer.connectsOnly = stored.transfer.connectsOnly
        request.transfer.cutsSlowResponse = stored.transfer.cutsSlowResponse
        request.transfer.expectsLargeResponse = stored.transfer.expectsLargeResponse
        request.transfer.reportsUnsentCancellation = stored.transfer.reportsUnsentCancellation
        if let report = stored.transfer.onProgress {
            request.transfer.onProgress = { [own = request.transfer.onProgress] progress in
                report(progress)
                own?(progress)
            }
        }
        if stored.hasLeftOrigin {
            request.transfer.clientCertificate = nil
            request.transfer.clientKey = nil
        }
        request.answerRules = client.settings.pipeline.steps.answerRules
        return request
    }

    /// The client's headers, or none for another origin, such as that of a job from before the base URL changed.
    private func clientHeaders(for origin: Origin) -> Headers {
        let isBaseOrigin = client.settings.base.map { $0.origin.covers(origin) } ?? true
        return Headers(isBaseOrigin ? client.settings.headers.entries.map(\.value) : [])
    }
}

/// The clients of an embedded queue, by the name that their jobs store.
final class JobSenderRegistry: Sendable {
    private struct State {
        var senders: [String: JobSender] = [:]
        var subscriptions: [String: Client.Subscription] = [:]
        var onLogin: (@Sendable (String) -> Void)?

        /// Observes the client's requests. A login cannot be recognised, so any success from the network counts as one.
        mutating func watch(_ sender: JobSender) {
            subscriptions.removeValue(forKey: sender.name)?.cancel()
            guard let onLogin else { return }
            subscriptions[sender.name] = sender.client.observeDirectly { trace in
                guard !trace.isQueued, trace.error == nil, trace.response?.source == .network else { return }
                if sender.mayAwaitLogin.exchange(false, ordering: .relaxed) { onLogin(sender.name) }
            }
        }
    }

    private let state = Mutex(State())

    /// Registers a client. Unless `replacing`, a sender that already has its name is kept and returned.
    @discardableResult
    func add(_ client: Client, replacing: Bool) -> (sender: JobSender, isNew: Bool) {
        let sender = JobSender(client)
        return state.withLock { state in
            if !replacing, let known = state.senders[sender.name] { return (known, false) }
            state.senders[sender.name] = sender
            state.watch(sender)
            return (sender, true)
        }
    }

    /// Sets the handler that gets the name of a client that may just have logged in. Nil stops observing.
    func watchLogins(_ onLogin: (@Sendable (String) -> Void)?) {
        state.withLock { state in
            state.onLogin = onLogin
            for sender in state.senders.values { state.watch(sender) }
        }
    }

    func signsWebhooks(_ identity: Identity) -> Bool {
        state.withLock { $0.senders[identity.name] }?.client.settings.pipeline.steps.signsWebhooks ?? false
    }

    func transport(for identity: Identity?, redirects: RedirectPolicy) -> any Transport {
        let name = identity?.name ?? ""
        return SenderTransport(name: name, sender: state.withLock { $0.senders[name] }, redirects: redirects)
    }

    private struct SenderTransport: Transport {
        let name: String
        let sender: JobSender?
        let redirects: RedirectPolicy

        func send(_ request: RawRequest) async throws -> RawResponse {
            guard let sender else { throw RequestError(.loginNeeded, "no client named \(name.quoted) is registered") }
            return try await sender.send(request, redirects: redirects)
        }
    }
}
