extension RequestError.Kind {
    /// The queue could not do what it was asked: it is full, closed or out of reach, or the job does not allow it.
    public static let queue = Self(description: "queue")
    /// A queued request ended undelivered, other than by the server's refusal. Its ticket's status says why.
    public static let undelivered = Self(description: "undelivered")
}
