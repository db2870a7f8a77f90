import Synchronization

/// Several requests that are sent as one, each built from the results before it. Nothing is sent until it is.
///
///     let posts = Request<User>("me").flatMap { Request<[Post]>("users/\($0.id)/posts") }
///     let mine = try await client.send(posts)
public struct Flow<Value: Sendable>: Sendable {
    let run: @Sendable (Client) async throws -> Value

    /// Makes a flow of any work that uses the client it is sent with.
    public init(_ run: @escaping @Sendable (Client) async throws -> Value) { self.run = run }

    /// A flow that also converts the result.
    public func map<New>(_ transform: @escaping @Sendable (Value) throws -> New) -> Flow<New> {
        Flow<New> { try transform(await run($0)) }
    }

    /// A flow that goes on to a request built from this one's result.
    public func flatMap<Next: Endpoint>(_ next: @escaping @Sendable (Value) throws -> Next) -> Flow<Next.Value> {
        Flow<Next.Value> { try await $0.send(next(run($0))) }
    }

    /// Sends the requests with ``Client/current``.
    @discardableResult
    public func send() async throws -> Value { try await run(.current) }
}

extension Endpoint {
    /// A flow that sends this request, and then one built from its result.
    public func flatMap<Next: Endpoint>(_ next: @escaping @Sendable (Value) throws -> Next) -> Flow<Next.Value> {
        flow.flatMap(next)
    }

    var flow: Flow<Value> { Flow { [request = mergedRequest] in try await $0.send(request) } }
}

/// The pages of a list. Each is fetched only when the loop asks for it.
public struct Pages<Page: Sendable>: AsyncSequence, Sendable {
    fileprivate let client: Client
    fileprivate let first: Request<Page>
    fileprivate let next: @Sendable (Response<Page>) throws -> (any Endpoint<Page>)?

    /// Starts at the first page.
    public func makeAsyncIterator() -> AsyncIterator { AsyncIterator(pages: self) }

    /// Fetches pages one by one. Its copies share their position, and it may be kept in an actor's property.
    public struct AsyncIterator: AsyncIteratorProtocol, Sendable {
        private final class Position: Sendable {
            let previous = Mutex<Response<Page>?>(nil)
            /// Keeps two calls at once, as from a view that scrolls, from fetching the same page.
            let turns = KeyedLock<Bool>()
        }

        private let pages: Pages
        private let position = Position()

        fileprivate init(pages: Pages) { self.pages = pages }

        /// Fetches the next page, or returns nil after the last. After an error it tries the same page again.
        public func next(isolation actor: isolated (any Actor)? = #isolation) async throws -> Page? {
            try await fetchNext()
        }

        /// The same as ``next(isolation:)``, which an actor can call on its own property since it is not `mutating`.
        @_disfavoredOverload
        public mutating func next() async throws -> Page? { try await fetchNext() }

        private func fetchNext() async throws -> Page? {
            try await position.turns.withLock {
                var request = pages.first
                if let previous = position.previous.withLock({ $0 }) {
                    guard let following = try pages.next(previous) else { return nil }
                    request = following.mergedRequest
                }
                let response = try await pages.client.response(for: request)
                position.previous.withLock { $0 = response }
                return response.value
            }
        }
    }
}

extension Client {
    /// Sends a flow's requests and returns the last result.
    @discardableResult
    public func send<Value>(_ flow: Flow<Value>) async throws -> Value { try await flow.run(self) }

    /// The pages that start with `first`. From each response `next` builds the following request, or nil at the end.
    ///
    ///     client.pages(from: Request<[Todo]>("todos")) { $0.link("next").map { Request<[Todo]>($0) } }
    public func pages<Page>(
        from first: some Endpoint<Page>, next: @escaping @Sendable (Response<Page>) throws -> (any Endpoint<Page>)?
    ) -> Pages<Page> {
        Pages(client: self, first: first.mergedRequest, next: next)
    }
}

/// Something, usually a request, that cannot be used until its caller supplies a missing input.
///
///     let profile = Locked { (token: String) in Request<User>("me") { Auth.bearer(token) } }
///     let me = try await client.send(profile.unlock(with: token))
public struct Locked<Key, Value>: Sendable {
    private let build: @Sendable (Key) -> Value

    /// Keeps the way to build the value.
    public init(_ build: @escaping @Sendable (Key) -> Value) { self.build = build }

    /// Builds the value.
    public func unlock(with key: Key) -> Value { build(key) }

    /// Changes the value that unlocking will give.
    public func map<New>(_ transform: @escaping @Sendable (Value) -> New) -> Locked<Key, New> {
        Locked<Key, New> { [build] in transform(build($0)) }
    }
}
