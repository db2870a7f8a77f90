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

    var flow: Flow<Value> { Flow { [request = wholeRequest] in try await $0.send(request) } }
}

extension Client {
    /// Sends a flow's requests and returns the last result.
    @discardableResult
    public func send<Value>(_ flow: Flow<Value>) async throws -> Value { try await flow.run(self) }
}
