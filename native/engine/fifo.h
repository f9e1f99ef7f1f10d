// A growing ring of plain values that reports a failed allocation instead of throwing.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace verbway {

template <typename T> class Fifo {
public:
    [[nodiscard]] bool empty() const { return head_ == tail_; }
    [[nodiscard]] size_t size() const { return tail_ - head_; }
    T &operator[](size_t index) { return items_[(head_ + index) & (capacity_ - 1)]; }
    T &front() { return (*this)[0]; }
    void pop() { ++head_; }

    [[nodiscard]] bool push(const T &item) {
        if (size() == capacity_ && !grow()) {
            return false;
        }
        items_[tail_++ & (capacity_ - 1)] = item;
        return true;
    }

private:
    bool grow() {
        const size_t count = size();
        const size_t capacity = capacity_ == 0 ? 16 : capacity_ * 2;
        std::unique_ptr<T[]> items(new (std::nothrow) T[capacity]);
        if (!items) {
            return false;
        }
        for (size_t index = 0; index < count; ++index) {
            items[index] = (*this)[index];
        }
        items_ = std::move(items);
        capacity_ = capacity;
        head_ = 0;
        tail_ = count;
        return true;
    }

    std::unique_ptr<T[]> items_;
    size_t capacity_ = 0;
    size_t head_ = 0;
    size_t tail_ = 0;
};

} // namespace verbway
