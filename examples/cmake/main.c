void launch_up(void);
void launch_down(void);

int main(void) {
    launch_up();
    launch_down();
    return 0;
}
