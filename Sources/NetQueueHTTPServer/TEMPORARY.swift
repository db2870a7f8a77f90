import NetQueueSystem

extension EventLoop { func preconditionIsCurrent() { precondition(isCurrent) } }
