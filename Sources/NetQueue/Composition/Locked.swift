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
